import inspect
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from genicon_models import InputError, load
from genicon_models.folder import write_model
from genicon_models.prediction import Prediction
from genicon_models.prompts import Prompt, Question, as_pair
from tests.helpers import stored_pairs

X = np.linspace(0, 1, 11)


@pytest.fixture(scope="module")
def pairs(poisson_store):
    return stored_pairs(poisson_store, "forward", 8)


def as_prompt(model, demos, conditions):
    questions = [Question(as_pair(model.spec, {"k": pair["k"]}), "forward", {"u": X[:, None]}) for pair in conditions]
    return Prompt([as_pair(model.spec, demo) for demo in demos], questions)


@given(st.integers(0, 2**32))
def test_an_answer_depends_on_no_order_and_no_other_question(poisson_model, pairs, seed):
    random = np.random.default_rng(seed)
    alone = poisson_model.sample(pairs[:4], {"k": pairs[4]["k"]}, at=X, samples=16)
    order = random.permutation(101)
    shuffled = [
        {name: (x[order], values[order]) for name, (x, values) in pairs[index].items()}
        for index in random.permutation(4)
    ]
    crowd = [
        as_prompt(poisson_model, pairs[: random.integers(6)], pairs[6:]),
        as_prompt(poisson_model, shuffled, pairs[7:3:-1]),
    ]
    np.testing.assert_allclose(poisson_model.answer(crowd, 16, 0)[1][-1].samples, alone.samples, atol=1e-5)


@pytest.mark.parametrize("name", ["poisson_model", "shock_model"])
def test_samples_grow_no_faster_than_their_noise(request, name):
    """Else a rare η gives a sample far beyond all data, and that one sample decides the spread."""
    model = request.getfixturevalue(name).model
    architecture, random = model.spec.architecture, torch.Generator().manual_seed(0)
    context = torch.randn(8, architecture.patches, architecture.width, generator=random)
    noise = torch.randn(8, 64, model.spec.noise_width, generator=random)
    with torch.no_grad():
        far, twice_as_far = (model.head(context, scale * noise).norm() for scale in (100, 200))
    assert twice_as_far < 2.1 * far


@pytest.mark.parametrize("family", ["poisson", "shock"])
def test_demos_beyond_those_of_training_weigh_no_more_together(request, family):
    model, store = (request.getfixturevalue(f"{family}_{part}") for part in ("model", "store"))
    task = model.spec.tasks["forward"]
    *demos, last = stored_pairs(store, "forward", model.spec.architecture.max_demos + 1)
    question = {name: last[name] for name in task.condition}
    once, repeated = (model.sample(demos * times, question, samples=16).samples for times in (1, 20))
    np.testing.assert_allclose(repeated, once, atol=1e-4)


def test_a_masked_value_was_not_observed(poisson_model):
    values = np.ma.masked_greater(np.where(X == 0.5, 999, 1 + X), 100)
    masked, absent = (poisson_model.sample([], {"k": k}).mean for k in [(X, values), (X[X != 0.5], 1 + X[X != 0.5])])
    np.testing.assert_array_equal(masked, absent)


def test_seeds_repeat_and_differ(poisson_model, pairs):
    first, again, other = (
        poisson_model.sample(pairs[:2], {"k": pairs[2]["k"]}, seed=seed).samples for seed in (1, 1, 2)
    )
    assert first.shape == (256, 101)
    assert np.array_equal(first, again)
    assert not np.allclose(first, other)


def test_questions_share_the_doubt_about_their_operator_but_not_their_noise(poisson_model, pairs):
    """With one demo half the variance is the operator's. The same condition is asked twice."""
    ((first, second),) = poisson_model.answer([as_prompt(poisson_model, pairs[:1], [pairs[1], pairs[1]])], 2048, 0)
    assert 0.25 < np.corrcoef(first.samples[:, 5], second.samples[:, 5])[0, 1] < 0.7


def test_a_half_finished_question_is_conditioned_on(poisson_model, pairs):
    x, u = pairs[3]["u"]
    blind = poisson_model.sample(pairs[:3], {"k": pairs[3]["k"]})
    begun = poisson_model.sample(pairs[:3], {"k": pairs[3]["k"], "u": (x[:50], u[:50])})
    assert begun.std.mean() < 0.6 * blind.std.mean()
    assert np.abs(begun.mean - u).mean() < 0.04


def test_the_wrong_units_and_noise_are_not_trusted(poisson_model, pairs):
    x, k = pairs[3]["k"]
    assert poisson_model.sample(pairs[:3], {"k": (x, k)}).trusted
    assert "k is far outside" in poisson_model.sample(pairs[:3], {"k": (x, 100 + 0 * k)}).reason
    noisy = {"k": (x, k), "u": (x, pairs[3]["u"][1] + np.random.default_rng(0).normal(0, 0.1, 101))}
    assert "u is rougher" in poisson_model.sample([noisy], {"k": (x, k)}).reason


@pytest.mark.parametrize(("task", "condition"), [("forward", "u"), ("reverse", "u_next")])
def test_every_sample_conserves_mass(shock_model, shock_store, task, condition):
    *demos, last = stored_pairs(shock_store, task, 4)
    prediction = shock_model.sample(demos, {condition: last[condition]}, samples=8)
    np.testing.assert_allclose(prediction.samples.mean(axis=1), last[condition][1].mean(), atol=1e-5)


def test_turning_the_ring_by_a_patch_turns_the_answer(shock_model, shock_store):
    def mean(cells):
        *demos, last = (
            {name: (x, np.roll(values, cells)) for name, (x, values) in pair.items()}
            for pair in stored_pairs(shock_store, "forward", 4)
        )
        return np.roll(shock_model.sample(demos, {"u": last["u"]}, samples=2048).mean, -cells)

    np.testing.assert_allclose(mean(30), mean(0), atol=5e-3)


def test_scalars_and_several_qois(rig_model, rig_store):
    *demos, last = stored_pairs(rig_store, "forward", 3)
    prediction = rig_model.sample(demos, {"load": last["load"], "ambient": last["ambient"]}, at=[0.5, 1.55], samples=8)
    assert (prediction["u"].samples.shape, prediction["peak"].samples.shape) == ((8, 2), (8, 1))
    np.testing.assert_allclose(prediction.mean, 300, atol=10)


@given(st.integers(2, 50), st.floats(0, 1))
def test_quantiles_are_numpys(count, level):
    samples = np.random.default_rng(count).normal(size=(count, 3))
    np.testing.assert_allclose(Prediction(samples, {}).quantile(level), np.quantile(samples, level, axis=0), atol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"question": {"kk": (X, X)}}, "Did you mean 'k'?"),
        ({"question": {"k": X}}, "give it as (points, values)"),
        ({"question": {"k": (X, X[1:])}}, "expected values of shape (11,), received (10,)"),
        ({"question": {"k": (2 * X, X)}}, "x = 1.2 is outside the model's domain, 0 to 1"),
        ({"question": {"k": (X, X + np.inf)}}, "infinite"),
        ({"question": {"u": (X, X)}}, "a question needs values of k"),
        ({"demos": [{"k": (X, X)}]}, "a demo has no value of u"),
        ({"demos": [{"k": (X, X), "u": (X, X)}] * 257}, "may have 256 demos"),
        ({"at": [np.nan]}, "outside the model's domain"),
        ({"question": {"k": [0.5, 1]}}, "give it as (points, values)"),
        ({"samples": 0}, "1 to 100,000 samples"),
        ({"task": "backward"}, "no task 'backward'"),
    ],
)
def test_bad_prompts_are_explained(poisson_model, change, message):
    with pytest.raises(InputError, match=re.escape(message)):
        poisson_model.sample(**{"demos": [], "question": {"k": (X, X)}} | change)


def test_a_saved_model_answers_alike_without_ray_or_mlflow(poisson_model, tmp_path):
    write_model(tmp_path, poisson_model.model, {})
    program = f"""
import sys
from genicon_models import load
print(load({str(tmp_path)!r}).sample([], {{"k": ([0, 1], [1, 2])}}, at=[0.3]).mean.tolist())
assert not {{"ray", "mlflow", "zarr", "pipeline"}} & set(sys.modules)
"""
    printed = subprocess.run([sys.executable, "-c", program], check=True, capture_output=True).stdout
    assert json.loads(printed) == pytest.approx(
        poisson_model.sample([], {"k": ([0, 1], [1, 2])}, at=[0.3]).mean, abs=1e-6
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.json", "model.safetensors"]


def test_a_damaged_or_newer_model_is_refused(poisson_model, tmp_path):
    write_model(tmp_path, poisson_model.model, {})
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path)
    (tmp_path / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade genicon"):
        load(tmp_path)


def test_one_flipped_bit_in_the_weights_is_noticed(poisson_model, tmp_path):
    write_model(tmp_path, poisson_model.model, {})
    weights = bytearray((tmp_path / "model.safetensors").read_bytes())
    weights[-100] ^= 1
    (tmp_path / "model.safetensors").write_bytes(weights)
    with pytest.raises(InputError, match="fails its checksum"):
        load(tmp_path)


def test_mass_is_left_uncertain_where_half_the_condition_is_unseen(shock_model, shock_store):
    *demos, last = stored_pairs(shock_store, "forward", 4)
    x, u = last["u"]
    assert shock_model.sample(demos, {"u": (x[:50], u[:50])}).samples.mean(axis=1).std() > 1e-4


def test_a_shock_model_trusts_shocks_and_not_noise(shock_model, shock_store):
    for row in range(20):
        *demos, last = stored_pairs(shock_store, "forward", 4, row)
        x, u = last["u"]
        assert shock_model.sample(demos, {"u": (x, u)}, samples=2).trusted
    noisy = u + np.random.default_rng(0).normal(0, 0.05, len(u))
    assert "u is rougher" in shock_model.sample(demos, {"u": (x, noisy)}, samples=2).reason


@pytest.mark.parametrize("decimals", [2, 3])
def test_rounded_readings_are_trusted_and_not_extrapolated(poisson_model, poisson_store, decimals):
    random, covered, trusted = np.random.default_rng(0), [], []
    for row in range(60):
        *whole, last = stored_pairs(poisson_store, "forward", 4, row)
        seen = np.sort(random.choice(101, 12, replace=False))
        *demos, question = (
            {name: (x[seen], values[seen].round(decimals)) for name, (x, values) in pair.items()}
            for pair in [*whole, last]
        )
        question["u"] = tuple(part[:4] for part in question["u"])
        prediction = poisson_model.sample(demos, question)
        low, high = prediction.quantile([0.05, 0.95])
        covered.append(np.mean((low <= last["u"][1]) & (last["u"][1] <= high)))
        trusted.append(prediction.trusted)
    assert np.mean(covered) > 0.85
    assert np.mean(trusted) > 0.97


def test_one_demo_outside_a_list_is_explained(poisson_model):
    # Unwrapped, because the tests' own type checks would refuse the call first.
    with pytest.raises(InputError, match="a list of dicts"):
        inspect.unwrap(type(poisson_model).sample)(poisson_model, {"k": (X, X)}, {"k": (X, X)})
