import re
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.trust import OTHER_EQUATIONS, OTHER_UNITS, as_typed, fresh_prompts, in_units, share_doubted
from genicon_models import load
from genicon_models.folder import pack_model, unpack_model
from genicon_models.predictor import Predictor
from genicon_models.shipped import shipped_models
from pipeline.sampling.findings import score
from pipeline.stages.limits import set_limits
from pipeline.tables.summary import predict

SEED = 11


@pytest.fixture(scope="module", params=["poisson_noisy", "thermal", "pharmacokinetics"])
def case(request):
    model = load(f"pretrained:{request.param}")
    return request.param, model, fresh_prompts(model, 200, SEED, {})


def test_sound_prompts_raise_few_false_alarms(case):
    _, model, usual = case
    fewer = [replace(one, demos=one.demos[:count]) for one in usual for count in (1, 2)]
    assert share_doubted(model, usual + fewer + as_typed(usual, SEED)) <= 0.02


def test_wrong_units_are_caught(case):
    name, model, usual = case
    factors = [{each: lambda value, by=factor: by * value} for each in model.spec.variables for factor in (1e3, 1e-3)]
    for changes in [*factors, *OTHER_UNITS.get(name, {}).values()]:
        assert share_doubted(model, in_units(usual[:60], changes)) >= 0.95, changes


@pytest.mark.parametrize(("name", "other"), [("poisson_noisy", "convection"), ("thermal", "a thermostat")])
def test_plausible_values_from_another_equation_are_caught(name, other):
    model = load(f"pretrained:{name}")
    assert share_doubted(model, fresh_prompts(model, 100, SEED, OTHER_EQUATIONS[name][other])) >= 0.95


def test_one_demo_of_another_system_is_named_and_so_is_a_begun_answer():
    model, x = load("pretrained:poisson_noisy"), np.linspace(0, 1, 11)
    left, right = ({"k": 1.0, "u": (x, x * (1 - x) / 2 + slope * (2 * x - 1))} for slope in (-0.5, 0.5))
    assert model.sample([left] * 5, {"k": 1.0}).trusted
    assert re.search("disagrees|from one another", model.sample([left] * 4 + [right], {"k": 1.0}).reason)
    assert "the given part" in model.sample([left] * 5, {"k": 1.0, "u": (x[:4], right["u"][1][:4])}).reason


def test_a_new_model_gets_limits_that_are_saved_with_it(poisson_model, poisson_store):
    model = unpack_model(pack_model(poisson_model.model, {}))[0]
    set_limits(model, [poisson_store])
    saved, shipped = Predictor(unpack_model(pack_model(model, {}))[0], {}), load("pretrained:poisson_noisy")
    assert share_doubted(saved, fresh_prompts(shipped, 200, SEED, {})) <= 0.02
    assert share_doubted(saved, fresh_prompts(shipped, 60, SEED, OTHER_EQUATIONS["poisson_noisy"]["convection"])) > 0.9


@pytest.mark.parametrize("name", shipped_models())
def test_every_shipped_model_has_limits_and_ranges(name):
    model = load(f"pretrained:{name}")
    assert model.model.calibration.limits.keys() == model.spec.tasks.keys()
    assert model.card["ranges"].keys() == {*model.spec.variables, *model.spec.coordinates}


def test_more_demos_than_in_training_do_no_harm(case):
    _, model, _ = case
    many = fresh_prompts(model, 120, SEED, {}, demos=48)
    trained = [replace(one, demos=one.demos[: model.spec.architecture.max_demos]) for one in many]
    (crps, trusted), (usual_crps, _) = (
        np.mean(
            [
                (sum(each.crps / each.absolute_truth for each in score(one, answer).values()), answer.trusted)
                for one, answer in zip(posed, predict(model, posed, 64, 0), strict=True)
            ],
            axis=0,
        )
        for posed in (many, trained)
    )
    assert crps < 1.01 * usual_crps
    assert trusted > 0.95
