# One image for the head, CPU nodes and GPU nodes. From the project's root:
#   docker build --file cluster/Dockerfile --tag REGISTRY/genicon:0.7.0 .
FROM python:3.14-slim-trixie

# The cluster launcher copies files with rsync over SSH, and KubeRay's probes call wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 ray

# A job's relative paths start here, so conf/NAME.yaml works as it does in a clone.
WORKDIR /opt/genicon
COPY pyproject.toml constraints.txt README.md ./
COPY conf conf
COPY genicon_models genicon_models
COPY pipeline pipeline
# This torch brings its own CUDA libraries, and needs only the host's driver.
RUN pip install --no-cache-dir --constraint constraints.txt ".[s3]" \
    && rm -r genicon_models pipeline

ENV MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0
USER 1000
