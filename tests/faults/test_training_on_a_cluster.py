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
        (script := cluster.folder / "small_shards.py").write_text(
            "from pipeline import simulate\nfrom pipeline.store import layout\nlayout.SHARD_BYTES = 1\n"
            "simulate.COMMAND.main(['poisson_noisy', '--operators', '4096'])"
        )
        cluster.run(f"ray job submit -- python {script}")
        yield cluster


def train(name, workers=2, budget=f"--steps {STEPS}"):
    return f"python -m pipeline.train --name {name} --workers {workers} {budget} {SETTINGS}"


@pytest.fixture(scope="module")
def unbroken(cluster):
    cluster.run(train("unbroken"))
    return cluster.model("unbroken")["weights_sha256"]


def resumed_from(printed):
    return int(re.findall(r"Continuing from the checkpoint of step ([\d,]+)", printed)[-1].replace(",", ""))


def only_run(cluster, name):
    """The losses of the one MLflow run, which must have given the one registered version."""
    with cluster.mlflow() as client:
        (run,) = client.search_runs([client.get_experiment_by_name("genicon").experiment_id], f"run_name = '{name}'")
        (version,) = client.search_model_versions(f"name = '{name}'")
        assert (run.info.status, version.run_id) == ("FINISHED", run.info.run_id)
        assert client.get_model_version_by_alias(name, "champion").version == version.version
        return {metric.step: metric.value for metric in client.get_metric_history(run.info.run_id, "loss")}


@pytest.fixture(scope="module")
def troubled(cluster):
    """One training meets three faults in turn. For each, the step that was saved and the one it went on from."""
    steps = {}
    with cluster.start(train("troubled")) as running:

        def next_checkpoint(after):
            return running.until(lambda: (step := cluster.checkpoint_step("troubled")) > after and step)

        saved = next_checkpoint(0)
        next(iter(cluster.running(RANK).values()))[0].kill()
        running.until("Continuing")
        steps["worker"] = saved, resumed_from(running.printed)

        saved = next_checkpoint(steps["worker"][1])
        cluster.lose(next(iter(cluster.running(RANK))))
        running.until(lambda: running.printed.count("Continuing") == 2)
        steps["node"] = saved, resumed_from(running.printed)
        assert running.printed.count("a worker or its node was lost") == 2

        saved = next_checkpoint(steps["node"][1])
        cluster.driver("train").kill()
        running.until(lambda: running.process.poll())
    steps["driver"] = saved, resumed_from(cluster.run(train("troubled")).err)
    cluster.start_node("replacement", 1)
    return steps


@pytest.mark.parametrize("killed", ["worker", "node", "driver"])
def test_it_continues_from_the_last_checkpoint(troubled, killed):
    saved, resumed = troubled[killed]
    assert saved <= resumed < STEPS


def test_after_all_that_it_is_one_run_with_the_weights_of_an_unbroken_one(cluster, troubled, unbroken):
    assert cluster.model("troubled")["weights_sha256"] == unbroken
    losses = only_run(cluster, "troubled")
    assert min(losses) < troubled["worker"][0] < max(losses) == STEPS
    assert not cluster.running(RANK)


def test_mlflow_and_s3_down_for_a_minute_change_nothing(cluster, unbroken):
    with cluster.start(train("outage")) as running:
        running.until(lambda: cluster.checkpoint_step("outage"))
        cluster.lose("mlflow")
        cluster.lose("s3")
        time.sleep(OUTAGE_SECONDS)
        cluster.start_s3()
        cluster.start_mlflow()
        printed = running.finish().err
    for server in (f"MLflow at {cluster.url('mlflow')}", "s3://genicon"):
        assert re.search(f"{server} does not answer.*{server} answers again", printed, re.DOTALL)
    assert "Continuing" not in printed
    assert cluster.model("outage")["weights_sha256"] == unbroken
    assert max(only_run(cluster, "outage")) == STEPS


def test_an_outage_that_outlasts_the_wait_loses_no_model(cluster):
    line = train("late", workers=1, budget="--minutes 0.2")
    with cluster.start(f"{line} --wait 0.1") as running:
        running.until("step ")
        cluster.lose("mlflow")
        assert "did not answer for 0.1 min" in running.finish(1).err
    cluster.start_mlflow()
    assert resumed_from(cluster.run(line).err) == cluster.model("late")["card"]["training"]["steps"]
    assert only_run(cluster, "late")


def test_it_goes_on_with_fewer_workers_when_a_node_is_not_replaced(cluster):
    with cluster.start(train("fewer", workers=3, budget="--minutes 0.25")) as running:
        running.until(lambda: cluster.checkpoint_step("fewer"))
        cluster.lose(next(iter(cluster.running(RANK))))
        printed = running.finish().err
    assert re.search(r"Continuing from the checkpoint of step \S+ on 2 CPU workers", printed)
    assert max(only_run(cluster, "fewer")) > resumed_from(printed)
