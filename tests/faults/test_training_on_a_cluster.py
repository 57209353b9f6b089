import re
import time

import pytest

from tests.faults.stack import cluster_of

STEPS, OUTAGE_SECONDS = 1000, 60
SETTINGS = "--set train.network=compact --set train.width=32 --set train.depth=1 --set train.batch=16"
RANK = "ray::RayTrainWorker"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_of(tmp_path_factory.mktemp("cluster"), nodes=3, cpus=1) as cluster:
        # Many shards, so that ranks go on reading from S3 while they train.
        (script := cluster.user.work / "small_shards.py").write_text(
            "from pipeline import simulate\nfrom pipeline.store import layout\nlayout.SHARD_BYTES = 1\n"
            "simulate.COMMAND.main(['poisson_noisy', '--operators', '4096'])"
        )
        cluster.run(f"ray job submit -- python {script}")
        yield cluster


def train(name, workers=2):
    return f"python -m pipeline.train --name {name} --workers {workers} --steps {STEPS} {SETTINGS}"


@pytest.fixture(scope="module")
def unbroken(cluster):
    cluster.run(train("unbroken"))
    return cluster.model("unbroken")["weights_sha256"]


def resumed_from(watched):
    return int(re.search(r"Continuing from the checkpoint of step ([\d,]+)", watched.err)[1].replace(",", ""))


def only_run(cluster, name):
    """The losses of the one MLflow run, which must have given the one registered version."""
    with cluster.mlflow() as client:
        (run,) = client.search_runs([client.get_experiment_by_name("genicon").experiment_id], f"run_name = '{name}'")
        (version,) = client.search_model_versions(f"name = '{name}'")
        assert (run.info.status, version.run_id) == ("FINISHED", run.info.run_id)
        assert client.get_model_version_by_alias(name, "champion").version == version.version
        return {metric.step: metric.value for metric in client.get_metric_history(run.info.run_id, "loss")}


def test_a_killed_worker_changes_nothing(cluster, unbroken):
    with cluster.start(train("worker")) as running:
        saved = running.until(lambda: cluster.checkpoint_step("worker"))
        next(iter(cluster.running(RANK).values()))[0].kill()
        watched = running.finish()
    assert "a worker or its node was lost" in watched.err
    assert saved <= resumed_from(watched) < STEPS
    assert cluster.model("worker")["weights_sha256"] == unbroken
    assert max(only_run(cluster, "worker")) == STEPS


def test_a_lost_node_changes_nothing(cluster, unbroken):
    with cluster.start(train("node")) as running:
        saved = running.until(lambda: cluster.checkpoint_step("node"))
        cluster.lose(next(iter(cluster.running(RANK))))
        watched = running.finish()
    cluster.start_node("replacement", 1)
    assert saved <= resumed_from(watched) < STEPS
    assert cluster.model("node")["weights_sha256"] == unbroken
    assert max(only_run(cluster, "node")) == STEPS


def test_a_killed_driver_changes_nothing(cluster, unbroken):
    with cluster.start(train("driver")) as running:
        saved = running.until(lambda: cluster.checkpoint_step("driver"))
        cluster.driver("train").kill()
        running.until(lambda: running.process.poll())
    assert saved <= resumed_from(cluster.run(train("driver"))) < STEPS
    assert cluster.model("driver")["weights_sha256"] == unbroken
    losses = only_run(cluster, "driver")
    assert min(losses) < saved < max(losses) == STEPS
    assert not cluster.running(RANK)


def test_it_goes_on_with_fewer_workers_when_a_node_is_not_replaced(cluster):
    with cluster.start(train("fewer", workers=3)) as running:
        running.until(lambda: cluster.checkpoint_step("fewer"))
        cluster.lose(next(iter(cluster.running(RANK))))
        assert re.search(r"Continuing from the checkpoint of step \S+ on 2 CPU workers", running.finish().err)
    assert max(only_run(cluster, "fewer")) == STEPS


@pytest.mark.parametrize("server", ["mlflow", "s3"])
def test_a_server_that_is_down_for_a_minute_changes_nothing(cluster, unbroken, server):
    """Without MLflow the training reaches its end meanwhile, so that its model has to wait."""
    with cluster.start(train(server)) as running:
        running.until(lambda: cluster.checkpoint_step(server))
        cluster.lose(server)
        time.sleep(OUTAGE_SECONDS)
        getattr(cluster, f"start_{server}")()
        watched = running.finish()
    assert re.search("does not answer.*answers again", watched.err, re.DOTALL)
    assert "Continuing" not in watched.err
    assert cluster.model(server)["weights_sha256"] == unbroken
    assert cluster.model(server)["card"]["training"]["seconds"] < OUTAGE_SECONDS
    assert max(only_run(cluster, server)) == STEPS


def test_an_outage_that_outlasts_the_wait_loses_no_model(cluster, unbroken):
    with cluster.start(f"{train('late')} --wait 0.05") as running:
        running.until(lambda: cluster.checkpoint_step("late"))
        cluster.lose("mlflow")
        assert "did not answer for 0.05 min" in running.finish(1).err
    cluster.start_mlflow()
    assert resumed_from(cluster.run(train("late"))) == STEPS
    assert cluster.model("late")["weights_sha256"] == unbroken
    assert only_run(cluster, "late")
