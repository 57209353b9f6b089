import json

import numpy as np
import pandas as pd
import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

from genicon_models.predictor import Predictor
from pipeline.config.loading import load_experiment, shipped_configs
from pipeline.config.mixtures import to_simulate
from pipeline.config.schema import schema_text
from pipeline.registry.models import FoundModel
from pipeline.sampling.jobs import Options
from pipeline.stages.inputs import Lesson
from pipeline.stages.sampling import from_store, sample
from pipeline.stages.simulation import simulate
from tests.equations import drawn
from tests.helpers import ROOT, train_here

SCHEMA = ROOT / "conf" / "schema.json"


@pytest.mark.parametrize("name", shipped_configs())
def test_it_goes_through_simulate_train_and_report(name, tmp_path):
    pairs = min(6, load_experiment(name).simulate.pairs)
    experiment = load_experiment(name, {"simulate.operators": 34, "simulate.pairs": pairs})
    stores = [simulate(part, str(tmp_path / part.name), 1) for part in to_simulate(experiment)]
    assert not any(store.redraws().blew_up for store in stores)
    method = experiment.train.model_dump(include={"network", "objective"})
    trained = train_here(Lesson.of(experiment, stores).stores, steps=2, batch=2, width=32, depth=1, **method)
    model = FoundModel(predictor=Predictor(trained.model, {"config": experiment.settings()}), label=name)
    data = [store.location for store in stores]
    sample(model, from_store(model, data, None, 1, Options(samples=8, seed=0)), str(tmp_path / "out"), 1)
    assert "uncertainty report" in (tmp_path / "out" / "report.html").read_text()
    assert np.isfinite(pd.read_parquet(tmp_path / "out" / "summary.parquet")[["mean", "std"]]).all(axis=None)
    assert all(
        row["crps"] > 0 for row in json.loads((tmp_path / "out" / "metrics.json").read_text())["scores"].values()
    )


def differences(u):
    return np.diff(u, 2) / 0.01**2


def inner(field):
    return field[..., 1:-1]


# Each published equation's residual, from the stored arrays alone.
RESIDUALS = {
    "ode": lambda u, c, gamma1, gamma2, **_: np.diff(u) / 0.02 - (gamma1 * c * u + gamma2)[..., :-1],
    "ode_nonidentifiable": lambda u, c, eta1, eta2, eta3, **_: (
        np.diff(u) / 0.02 - (eta1 * eta3 * c * u + eta2)[..., :-1]
    ),
    "ode_integrator": lambda u, c, a, b, **_: np.diff(u) / 0.02 - (a * c + b)[..., :-1],
    "ode_linear": lambda u, c, a1, a2, a3, **_: np.diff(u) / 0.02 - (a1 * u + a2 * c + a3)[..., :-1],
    "poisson": lambda u, c, **_: differences(u) - inner(c),
    "poisson_random_boundary": lambda u, k, **_: differences(u) + inner(k),
    "reaction_diffusion": lambda u, k, a, c, **_: -0.05 * a * differences(u) + inner(k * u - c),
    "reaction_diffusion_linear": lambda u, k, a, c, **_: -0.05 * a * differences(u) + inner(k * u - c),
    "reaction_diffusion_fields": lambda u, k, a, c, **_: -0.1 * a * differences(u) + inner(k * u - c),
    "reaction_diffusion_cubic": lambda u, k, a, c, **_: -0.1 * a * differences(u) + inner(k * u**3 - c),
}


@pytest.mark.parametrize("name", RESIDUALS)
def test_the_data_obey_the_published_equation(name):
    config = load_experiment(name, {"observe": {}})
    found = {
        variable: (values if config.stored[variable].per_pair else values[:, None])
        for variable, values in drawn(config).items()
    }
    found = {variable: values.reshape(*values.shape[:2], -1) for variable, values in found.items()}
    # Second differences of float32 values carry this much rounding.
    assert np.abs(RESIDUALS[name](**found)).max() < (1e-3 if name.startswith("ode") else 5e-3)
    assert np.abs(found["u"][..., :1] - found["u0"]).max() < 1e-6
    assert "u1" not in found or np.abs(found["u"][..., -1:] - found["u1"]).max() < 1e-6


def test_the_published_schema_is_current():
    assert SCHEMA.read_text(encoding="utf-8") == schema_text(), "Run: genicon schema > conf/schema.json"


@pytest.mark.parametrize("name", shipped_configs())
def test_the_schema_accepts_it_and_flags_slips(name):
    Draft202012Validator.check_schema(schema := json.loads(SCHEMA.read_bytes()))
    config, validator = YAML(typ="safe").load(shipped_configs()[name]), Draft202012Validator(schema)
    validator.validate(config)
    assert not validator.is_valid(config | {"equation": config["equation"] | {"flx": "u"}})
    assert not validator.is_valid(config | {"pair": {"k": [0, 1]}})
