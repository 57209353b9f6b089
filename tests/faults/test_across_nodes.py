"""The three stages on nodes that share no disk, with the home on S3 and an MLflow server."""

import io
import json
import re
import urllib.error
import urllib.request
from pathlib import Path

import pandas as pd
import pytest
import xarray

from pipeline.config.loading import load_experiment
from pipeline.stages.simulation import simulate
from tests.faults.stack import cluster_of
from tests.helpers import ROOT
from tests.test_user_function import CONFIG, SOLVER

SMALL = "--set train.width=32 --set train.depth=1 --set train.batch=16"
# Work of any size goes to the nodes.
EAGER = """
import sys
from pipeline.cli import main
from pipeline.runtime import spreading
from pipeline.store import layout

spreading.WORTH_RAY_SECONDS, spreading.WORTH_RUNNING_RAY_SECONDS, layout.SHARD_BYTES = 0, 0, 1
sys.exit(main())
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_of(tmp_path_factory.mktemp("cluster"), nodes=2, cpus=4) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def simulated(cluster):
    cluster.run("ray job submit -- python -m pipeline.simulate conf/conservation_laws.yaml --operators 70 --pairs 10")


@pytest.fixture(scope="module")
def trained(cluster, simulated):
    with cluster.start(f"python -m pipeline.train --workers 8 --steps 20 {SMALL}") as training:
        training.until(lambda: sum(map(len, cluster.running("ray::RayTrainWorker").values())) == 8)
        ranks = {node: len(found) for node, found in cluster.running("ray::RayTrainWorker").items()}
        training.until("step ")
        cluster.require_loopback()
        return ranks, training.finish()


def test_eight_ranks_train_over_both_nodes(cluster, trained):
    ranks, training = trained
    assert ranks == {"node0": 4, "node1": 4}
    assert "Registered as models:/conservation_laws/1. It is the champion." in training.err
    assert cluster.model("conservation_laws")["card"]["training"]["hardware"] == "8 CPU workers of 1 thread"
    assert cluster.files.find(cluster.at("checkpoints")) == []


def test_batch_sample_finds_the_model_and_writes_its_report_to_the_home(cluster, trained):
    report = re.search(r"s3://\S+/report.html", cluster.run("python -m pipeline.batch_sample").err)[0]
    assert b"uncertainty report" in cluster.files.cat_file(report)
    folder = report.removesuffix("/report.html")
    assert json.loads(cluster.files.cat_file(f"{folder}/metrics.json"))["model"] == "models:/conservation_laws/1"
    assert xarray.open_zarr(cluster.files.get_mapper(f"{folder}/samples.zarr"))["u_next"].notnull().all()
    assert not [name for name in cluster.files.find(folder) if "unfinished" in name]


def test_no_secret_is_recorded(cluster, trained):
    secrets = [
        value.encode()
        for name, value in (cluster.on_nodes | cluster.token).items()
        if re.search("KEY|WORD|TOKEN", name)
    ]
    assert len(secrets) == 4
    kept = [path for path in (cluster.folder / "s3" / "genicon").rglob("*") if path.is_file()]
    for path in [cluster.folder / "mlflow.db", *kept, *(cluster.folder / "logs").iterdir()]:
        assert not any(secret in path.read_bytes() for secret in secrets), path


@pytest.mark.parametrize(
    ("server", "path"),
    [("dashboard", "api/jobs/"), ("mlflow", "api/2.0/mlflow/registered-models/search"), ("s3", "genicon")],
)
def test_each_server_wants_credentials(cluster, server, path):
    with pytest.raises(urllib.error.HTTPError, match=r"40[13]"):
        urllib.request.urlopen(f"{cluster.url(server)}/{path}")


def test_all_stages_run_from_a_working_dir(cluster, tmp_path):
    """With a solver of the user's own, some of whose draws blow up."""
    (tmp_path / "mine.yaml").write_text(CONFIG)
    (tmp_path / "decay.py").write_text(SOLVER.replace("+ offset", "+ np.sqrt(offset - start[0])"))
    (tmp_path / "formulas.py").write_text("import numpy\nfade = lambda z: numpy.exp(-z)\n")
    (tmp_path / "eager.py").write_text(EAGER)
    submit = f"ray job submit --working-dir {tmp_path} -- python"
    simulated = cluster.run(f"{submit} eager.py simulate mine.yaml --operators 1000 --workers 2")
    cluster.run(f"{submit} -m pipeline.train mine.yaml --workers 2 --steps 10 {SMALL}")
    sampled = cluster.run(f"{submit} eager.py batch-sample --model mine --workers 2 --out {cluster.at('mine')}")
    assert "Ray worker" in simulated.out
    assert "Ray worker" in sampled.out

    experiment = load_experiment(str(tmp_path / "mine.yaml"), {"simulate.operators": 1000})
    here = simulate(experiment, str(tmp_path / "here"), 1)
    assert here.redraws().blew_up > 0
    assert str(here.redraws()) in simulated.out
    there = xarray.open_zarr(cluster.files.get_mapper(cluster.at("stores/mine.zarr")))
    xarray.testing.assert_equal(there, xarray.open_zarr(here.location))
    summary = pd.read_parquet(io.BytesIO(cluster.files.cat_file(cluster.at("mine/summary.parquet"))))
    assert summary["prompt"].nunique() == 50


@pytest.mark.parametrize("stage", ["simulate poisson_noisy", "run poisson_noisy", "train", "batch_sample"])
def test_a_home_that_only_one_node_sees_is_refused(cluster, simulated, stage):
    data = f"--data {cluster.at('stores/conservation_laws.zarr')}" * (stage == "train")
    refused = cluster.run(f"python -m pipeline.{stage} {data} --home own", status=2)
    assert re.search(r"does not see \S+/own", refused.err)
    assert not Path(cluster.scratch, "head", "own").exists()


def test_a_home_in_a_jobs_temporary_folder_is_refused(cluster):
    line = f"ray job submit --working-dir {ROOT}/conf -- python -m pipeline.simulate poisson_noisy --home ./results"
    assert "would vanish with it" in cluster.run(line, status=1).out


def test_an_http_address_submits_the_command_and_returns_its_status(cluster):
    submitted = cluster.run("python -m pipeline.simulate poisson_nosy", status=2)
    assert "Submitted as job" in submitted.err
    assert "Did you mean 'poisson_noisy'?" in submitted.err


@pytest.mark.parametrize(
    ("stage", "setting", "message"),
    [
        ("simulate poisson_noisy", "AWS_SECRET_ACCESS_KEY=wrong", "Check the credentials"),
        ("simulate poisson_noisy", "GENICON_HOME=s3://mistyped/home", "no such bucket"),
        ("batch_sample", "MLFLOW_TRACKING_PASSWORD=wrong", "Check MLFLOW_TRACKING_USERNAME"),
    ],
)
def test_a_wrong_setting_is_named_at_once(cluster, stage, setting, message):
    settings = cluster.on_nodes | dict([setting.split("=")]) | {"AWS_EC2_METADATA_DISABLED": "true"}
    assert message in cluster.user.run(f"python -m pipeline.{stage}", status=2, **settings).err
