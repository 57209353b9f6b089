import os

import pytest
import torch
from filelock import FileLock
from hypothesis import settings

from genicon_models import load
from genicon_models.folder import write_model
from pipeline.config.loading import load_experiment
from pipeline.stages.simulation import simulate
from tests.helpers import RIG, train_here

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
# Begun last, one of these would leave the other cores idle for minutes.
LONGEST = ["test_tutorial", "test_training", "test_end_to_end", "test_reproduction", "test_shipped_configs"]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [*LONGEST, item.path.stem].index(item.path.stem))


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Nothing here may reach the cluster, tracking server or home of whoever runs the tests."""
    for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI"):
        os.environ.pop(name, None)
    os.environ["GENICON_HOME"] = str(tmp_path_factory.mktemp("unused_home"))
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    torch.set_num_threads(1)


def _store(tmp_path_factory, conf, **settings):
    experiment = load_experiment(conf, {f"simulate.{key}": value for key, value in settings.items()})
    return simulate(experiment, str(tmp_path_factory.mktemp("stores") / "store.zarr"), workers=1)


@pytest.fixture(scope="session")
def poisson_store(tmp_path_factory):
    return _store(tmp_path_factory, "poisson_noisy", operators=4000)


@pytest.fixture(scope="session")
def coarse_store(tmp_path_factory):
    """Few enough points for a token each."""
    experiment = load_experiment("poisson_noisy", {"grid.x.points": 9, "simulate.operators": 2000})
    return simulate(experiment, str(tmp_path_factory.mktemp("coarse") / "store.zarr"), workers=1)


@pytest.fixture(scope="session")
def shock_store(tmp_path_factory):
    return _store(tmp_path_factory, "conservation_laws", operators=64, pairs=10)


@pytest.fixture(scope="session")
def rig_store(tmp_path_factory):
    return _store(tmp_path_factory, str(RIG))


@pytest.fixture(scope="session")
def drug_store(tmp_path_factory):
    return _store(tmp_path_factory, "pharmacokinetics", operators=400)


@pytest.fixture(scope="session")
def poisson_model(poisson_store, tmp_path_factory):
    """Trained once, even where several processes share the tests."""
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "poisson_model"
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            trained = train_here(poisson_store, steps=2200, batch=64, width=32, depth=2, learning_rate=1e-2)
            write_model(folder, trained.model, {})
    return load(folder)


@pytest.fixture(scope="session")
def shock_model(shock_store):
    return train_here(shock_store, steps=10, batch=8, width=32, depth=2)


@pytest.fixture(scope="session")
def rig_model(rig_store):
    return train_here(rig_store, steps=10, batch=8, width=32, depth=1)
