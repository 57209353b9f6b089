"""The commands with default settings, on a real embedded Ray and MLflow."""

import socket
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest

from genicon_models import InputError, load
from pipeline.registry.client import open_client
from pipeline.registry.models import find_model
from pipeline.registry.registration import register
from pipeline.registry.tracking import tracked
from pipeline.runtime.home import Home
from tests.helpers import poisson_table
from tests.watching import LOOPBACK, User

RUN = "genicon run poisson_noisy --operators 1500 --steps 40 --workers 64"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    return User(tmp_path_factory.mktemp("end_to_end"))


@pytest.fixture(scope="module")
def first_run(user):
    return user.run(RUN)


@pytest.fixture
def home(user, first_run):
    return Home(str(user.work / "genicon_home"))


def test_run_prints_the_report_and_adapts_its_workers(first_run):
    assert "uncertainty report" in Path(first_run.out.strip()).read_text()
    assert "64 workers were asked for, but" in first_run.err
    assert "1,500 operators × 16 pairs, 19.4MB in 2 shards" in first_run.err


def test_nothing_but_loopback_is_used_and_nothing_is_left_with_the_user(user, first_run):
    assert len(list(user.guard.glob("*.watched"))) > 5
    assert user.attempts_to_leave_loopback == []
    assert set() < first_run.addresses <= LOOPBACK
    assert {path.name for path in user.home.iterdir()} <= {".cache", ".config", "Library", ".matplotlib"}
    assert [path.name for path in user.work.iterdir()] == ["genicon_home"]


def test_finished_stages_are_not_redone(user, first_run):
    again = user.run(RUN)
    assert again.out == first_run.out
    assert again.err.count("Already") == 3
    assert len(again.processes) == 1


def test_mlflow_holds_the_run_and_a_model_without_pickle(home):
    client = open_client(home)
    version = client.get_model_version_by_alias("poisson_noisy", "champion")
    run = client.get_run(version.run_id)
    assert run.info.status == "FINISHED"
    assert run.data.params["equation.residual"] == "-u_xx - k"
    assert run.data.params["data.0.identity"] == find_model(None, home).predictor.card["data"][0]["identity"]
    assert client.get_metric_history(run.info.run_id, "loss")[-1].step == 40
    assert run.data.metrics["validation.forward.u.crps"] > 0
    assert "predictions_forward.svg" in [artifact.path for artifact in client.list_artifacts(run.info.run_id)]
    suffixes = {path.suffix for path in Path(home.root).rglob("*")}
    assert ".safetensors" in suffixes
    assert not suffixes & {".pkl", ".pickle", ".pt", ".pth"}


def test_the_pyfunc_and_the_command_agree(user, home, poisson_store):
    table = poisson_table(poisson_store, ["a", "b"])
    table.to_csv(user.home / "table.csv", index=False)
    sampled = user.run(f"python -m pipeline.batch_sample --prompts {user.home}/table.csv --samples 32 --seed 5")
    (user.home / "table.csv").unlink()
    open_client(home)
    served = mlflow.pyfunc.load_model("models:/poisson_noisy@champion").predict(
        table, params={"samples": 32, "seed": 5}
    )
    pd.testing.assert_frame_equal(
        served, pd.read_parquet(Path(sampled.out.strip()).with_name("summary.parquet")), atol=1e-5
    )
    assert len(sampled.processes) == 1


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("poisson_nosy", "Did you mean 'poisson_noisy'"),
        ("models:/poisson_noisy/9", "has no version 9"),
        ("models:/poisson_noisy@best", "has no alias @best"),
    ],
)
def test_an_unknown_model_is_explained(home, reference, message):
    with pytest.raises(InputError, match=message):
        find_model(reference, home)


def test_a_worse_version_is_registered_but_is_not_champion(tmp_path, poisson_model):
    home, card = Home(str(tmp_path)), {"name": "bar", "description": "", "recipe": "r"}
    champions = []
    for held_out, score in [("same", 0.2), ("same", 0.3), ("same", 0.1), ("other", 0.9)]:
        with tracked(open_client(home), home, "bar", "key", {}) as run:
            champions.append(register(run, home, poisson_model.model, card, held_out, score).champion)
    assert champions == ["1", "1", "3", "4"]
    assert [find_model(name, home).label for name in ("bar", "models:/bar/2")] == ["models:/bar/4", "models:/bar/2"]


def test_an_unreachable_tracking_server_is_reported_before_ray_starts(user, first_run):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{closed.getsockname()[1]}"
        refused = user.run("python -m pipeline.train", status=2, MLFLOW_TRACKING_URI=address)
    assert "Check MLFLOW_TRACKING_URI" in refused.err
    assert len(refused.processes) == 1


def test_a_brief_training_does_without_ray_and_learns_the_same(user, home):
    brief = user.run("genicon train --steps 40 --name brief")
    assert len(brief.processes) == 1
    scores = [
        find_model(name, home).predictor.card["validation"]["forward"]["u"] for name in ("brief", "poisson_noisy")
    ]
    assert scores[0]["crps"] == pytest.approx(scores[1]["crps"], rel=0.05)


def test_the_pyfunc_rolls_out_as_python_does(tmp_path):
    home, model, x = Home(str(tmp_path)), load("pretrained:conservation_laws"), np.arange(100) / 100
    with tracked(open_client(home), home, "ring", "key", {}) as run:
        register(run, home, model.model, {**model.card, "name": "ring"}, "", 0.0)
    table = pd.DataFrame({"pair": 1, "x": x, "u": np.sin(2 * np.pi * x), "u_next": np.nan})
    served = mlflow.pyfunc.load_model("models:/ring/1").predict(table, params={"samples": 8, "rollout": 2})
    steps = model.rollout([], {"u": (x, table["u"])}, 2, samples=8)
    np.testing.assert_allclose(served["mean"], np.concatenate([step.mean for step in steps]), atol=1e-4)
    assert list(served["step"].unique()) == [1, 2]
