PYTHON ?= python$(shell cat .python-version)
CONDA ?= $(shell command -v micromamba || command -v mamba || command -v conda || echo micromamba)
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --constraint constraints.txt
TORCH := $(shell grep '^torch==' constraints.txt)

.PHONY: setup demo test faults test-install minio lint benchmarks

setup: .venv/ready

demo: setup
	$(BIN)/python -m pipeline.run poisson_noisy

test: setup
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

faults: setup minio
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile tests/faults

# Installs the wheel, with all that it needs, into a new environment.
test-install: setup
	$(BIN)/python -m pytest tests/installed

# An S3 server, for the fault tests and cluster/local.py. One on the PATH will do.
minio: setup
	@command -v minio >/dev/null || test -x .venv/minio/bin/minio || \
		$(CONDA) create --yes --quiet --prefix .venv/minio --channel conda-forge minio-server

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: setup
	$(PIP) --editable '.[benchmarks]'
	$(BIN)/python -m benchmarks $(PARTS)

# On Linux the usual torch brings gigabytes of CUDA, so without a GPU the CPU build is installed first,
# if PyTorch's own index can be reached.
.venv/ready: pyproject.toml constraints.txt .python-version
	@$(BIN)/python --version 2>/dev/null | grep -qF " $$(cat .python-version)." || $(PYTHON) -m venv --clear .venv
	@if [ "$$(uname)" = Linux ] && ! nvidia-smi -L >/dev/null 2>&1; then \
		echo "No GPU: installing the CPU build of torch."; \
		$(PIP) --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu '$(TORCH)+cpu' 2>/dev/null || \
		echo "That failed, so PyPI's larger build is used."; \
	fi
	$(PIP) --editable '.[dev]'
	touch $@
