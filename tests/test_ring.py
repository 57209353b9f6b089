import numpy as np
import pytest
import torch

from genicon_models import InputError, load
from genicon_models.networks.ring_layers import RingLayer, _Spectrum
from genicon_models.objectives.score import Objective
from genicon_models.prediction import Prediction
from pipeline.config.loading import load_experiment
from pipeline.scoring.shocks import Shocks, near_shocks
from tests.helpers import episodes_of, make_job, stored_pairs, train_here

X = np.arange(100) / 100
BRIEF = {"network": "ring", "batch": 2, "depth": 2, "questions": 2}


@pytest.fixture(scope="module")
def cubic():
    return load("pretrained:conservation_laws")


@pytest.mark.parametrize("cells", [7, 8])
def test_the_quick_gradient_of_the_spectrum_is_exact(cells):
    values = torch.randn(2, cells, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    assert torch.autograd.gradcheck(_Spectrum.apply, [values])


@pytest.mark.parametrize("cells", [25, 64])
def test_a_layer_keeps_the_mean_and_commutes_with_shifts(cells):
    torch.manual_seed(0)
    layer, values, extras = RingLayer(32, 32, 2, reach=3), torch.randn(3, cells), torch.randn(2, 3, cells)
    distances, code = 5 * torch.randn(3, 32), torch.randn(3, 32)
    answer = layer(values, distances, code, extras)
    assert (answer - values).abs().mean() > 0.1
    torch.testing.assert_close(answer.mean(dim=1), values.mean(dim=1), atol=1e-6, rtol=0)
    shifted = layer(values.roll(11, -1), distances, code, extras.roll(11, -1))
    torch.testing.assert_close(shifted, answer.roll(11, -1), atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["genicon", "icon"])
@pytest.mark.parametrize("demos", [0, 3])
def test_every_weight_is_reached_in_any_step(shock_store, kind, demos):
    """Data parallelism would wait for ever for one that is not."""
    model, episodes = episodes_of(make_job(shock_store, model=kind, **BRIEF))
    episode = next(found for step in range(300) if (found := episodes.at(step, [0])).batch.demos == demos)
    Objective(model, bfloat16=False)(episode).backward()
    assert all(weights.grad.isfinite().all() for weights in model.parameters())


def test_what_it_knows_of_the_equation_is_learnt(shock_store, cubic):
    untrained = train_here(shock_store, steps=1, **BRIEF | {"depth": 4})
    errors = []
    for row in range(8):
        *demos, last = stored_pairs(shock_store, "forward", 6, row)
        answers = [model.sample(demos, {"u": last["u"]}, samples=8).mean for model in (untrained, cubic)]
        errors.append(np.abs(np.array([*answers, last["u"][1]]) - last["u_next"][1]).mean(axis=1))
    before, after, standing_still = np.mean(errors, axis=0)
    assert before > 0.5 * standing_still > 10 * after


def test_it_trains_under_the_adversarial_objective(shock_store):
    model = train_here(shock_store, steps=1, objective="kl", **BRIEF)
    assert all(weights.isfinite().all() for weights in model.model.parameters())


@pytest.mark.parametrize(("task", "given"), [("forward", "u"), ("reverse", "u_next")])
def test_every_sample_conserves_mass_and_a_shifted_prompt_shifts_the_answer(shock_store, cubic, task, given):
    *demos, last = stored_pairs(shock_store, task, 6, row=5)

    def answer(cells):
        pairs = [{name: (x, np.roll(values, cells)) for name, (x, values) in pair.items()} for pair in [*demos, last]]
        return cubic.sample(pairs[:-1], {given: pairs[-1][given]}, samples=128)

    usual, shifted = answer(0), answer(37)
    np.testing.assert_allclose(usual.samples.mean(axis=1), last[given][1].mean(), atol=1e-5)
    assert np.abs(np.roll(usual.mean, 37) - shifted.mean).mean() < 0.25 * usual.std.mean()


@pytest.mark.parametrize("name", ["conservation_laws", "conservation_any_flux"])
def test_it_finds_the_exact_answer_of_linear_advection(name):
    def wave(index, time):
        return X, 0.3 * index - 0.6 + np.sin(2 * np.pi * (X - 0.7 * time) + index)

    demos = [{"u": wave(index, 0), "u_next": wave(index, 0.1)} for index in range(5)]
    prediction = load(f"pretrained:{name}").sample(demos, {"u": wave(1.5, 0)}, samples=32)
    assert np.abs(prediction.mean - wave(1.5, 0.1)[1]).mean() < 0.01


def test_gaps_in_the_question_widen_the_answer(shock_store, cubic):
    *demos, last = stored_pairs(shock_store, "forward", 6, row=2)
    whole, half = (
        cubic.sample(demos, {"u": tuple(part[:count] for part in last["u"])}, samples=64) for count in (100, 50)
    )
    assert half.std.mean() > 5 * whole.std.mean()


@pytest.mark.parametrize(
    ("conf", "changes"),
    [
        ("poisson_noisy", {"train.network": "ring"}),
        ("conservation_laws", {"tasks.reverse.same_mean": {}}),
        ("conservation_laws", {"views.u.range": {"x": [0, 0.5]}}),
        ("conservation_laws", {"observe": {"u": {"noise_per_point": 0.1}}}),
    ],
)
def test_other_problems_are_refused_with_the_mend(conf, changes):
    with pytest.raises(InputError, match=r"Set train\.network to compact"):
        load_experiment(conf, changes)


def test_points_near_a_shock_are_the_three_on_either_side():
    assert np.flatnonzero(near_shocks(X, periodic=True)).tolist() == [0, 1, 2, 97, 98, 99]
    assert np.flatnonzero(near_shocks(1.0 * (X >= 0.5), periodic=False)).tolist() == list(range(47, 53))
    assert not near_shocks(np.sin(2 * np.pi * X), periodic=True).any()


def test_shock_scores_of_samples_that_miss_only_the_shock():
    samples = X + np.linspace(-0.01, 0.01, 21)[:, None] + 0.1 * (X < 0.03)
    figures = Shocks.of(Prediction(samples, {}), X, periodic=True).figures()
    assert figures == pytest.approx(
        {
            "total_variation_ratio": (1.98 - 0.02) / 1.98,
            "share_near_shocks": 0.06,
            "mean_absolute_error_near_shocks": 0.05,
            "coverage_90_near_shocks": 0.5,
            "share_elsewhere": 0.94,
            "mean_absolute_error_elsewhere": 0,
            "coverage_90_elsewhere": 1,
        },
        abs=1e-9,
    )
