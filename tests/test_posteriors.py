import json
from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from benchmarks.poisson_posterior import exact_offset
from genicon_models.prediction import Prediction
from pipeline.config.loading import load_experiment
from pipeline.registry.models import FoundModel
from pipeline.reproduction.reaction_diffusion import noise_free_answers
from pipeline.reproduction.trials import Trial
from pipeline.sampling.jobs import Options
from pipeline.scoring.distance import Distance
from pipeline.scoring.importance import posterior_draws
from pipeline.scoring.posteriors import exact_posterior
from pipeline.stages.sampling import from_store, sample


def trial(conf, operators, **changes):
    return Trial(load_experiment(conf, changes), "forward", operators, 5, {})


def normal(mean, std, count=2000):
    return Prediction(mean + std * special.ndtri((np.arange(count)[:, None] + 0.5) / count), {})


@pytest.mark.parametrize("demos", [1, 5])
@pytest.mark.parametrize(
    ("conf", "changes"),
    [("poisson_noisy", {}), ("poisson_noisy", {"constants.sigma": 0.6}), ("poisson_random_boundary", {})],
)
def test_the_truth_ranks_evenly_among_exact_samples(conf, changes, demos):
    fresh = trial(conf, 400, **changes)
    ranks = [np.mean(fresh.exact(one).samples[:, 70] < one.truth["u"][70]) for one in fresh.with_demos(demos)]
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


def test_the_noisy_poisson_posterior_agrees_with_quadrature():
    fresh = trial("poisson_noisy", 30)
    for one in fresh.with_demos(2):
        lefts, rights = np.array([demo["u"].values[[0, -1]] for demo in one.demos]).T
        (nodes, weights), exact = exact_offset(lefts, rights[0] - lefts[0]), fresh.exact(one)
        assert exact.mean[0] == pytest.approx(mean := weights @ nodes, abs=5e-4)
        assert exact.std[0] == pytest.approx(np.sqrt(weights @ (nodes - mean) ** 2), rel=3e-3)


def test_the_truth_is_one_of_two_peaks_as_often_as_they_say():
    fresh, on_mode = trial("poisson_two_peaks", 400), []
    for one in fresh.with_demos(1):
        exact = fresh.exact(one)
        assert np.abs(exact.samples - one.truth["u"]).max(axis=1).min() < 1e-5
        on_mode.append(np.allclose(exact.mode, one.truth["u"], atol=1e-5))
    assert np.mean(on_mode) == pytest.approx(0.7, abs=0.06)


def test_the_noise_free_solution_ranks_evenly_under_an_unknown_rate():
    fresh = trial("reaction_diffusion", 100)
    truths = noise_free_answers(fresh)[:, 30]
    ranks = [
        np.mean(fresh.exact(one).smooth[:, 30] < truth) for one, truth in zip(fresh.with_demos(2), truths, strict=True)
    ]
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


def test_importance_sampling_mends_a_laplace_fit():
    nodes = np.linspace(-6, 6, 4001)
    weights = special.softmax(-(nodes**2 + ((np.exp(nodes / 2) - 2) / 0.5) ** 2) / 2)
    draws = posterior_draws(lambda unknown: (np.exp(unknown / 2) - 2) / 0.5, 1)
    assert abs(nodes[weights.argmax()] - weights @ nodes) > 0.15
    assert draws.mean() == pytest.approx(weights @ nodes, abs=0.04)


@pytest.mark.parametrize(
    ("changes", "known"),
    [
        ({"name": "mine", "constants.sigma": 0.3, "grid.x.points": 21, "train.minutes": 1}, True),
        ({"equation.residual": "-2*u_xx - k"}, False),
        ({"operator.u0": "uniform(0, 1)"}, False),
        ({"observe.u": "u + normal(0, 2*sigma)"}, False),
        ({"grid.x.to": 2}, False),
        ({"tasks.forward": {"condition": ["u"], "qoi": ["k"]}}, False),
        ({"views": {"u": {"of": "u", "range": {"x": [0, 0.5]}}}}, False),
    ],
)
def test_only_the_very_problem_has_its_posterior(changes, known):
    assert (exact_posterior(load_experiment("poisson_noisy", changes), "forward") is not None) == known


@pytest.mark.parametrize(("mean", "std"), [(0, 1), (0, 1.15), (0, 0.7), (0.4, 1), (0, 0)])
def test_the_crps_ratio_of_two_normals_is_the_closed_form(mean, std):
    expected = (stats.foldnorm.mean(mean / np.hypot(std, 1), scale=np.hypot(std, 1)) - std / np.pi**0.5) * np.pi**0.5
    figures = Distance.of(normal(mean, std), normal(0, 1, 1500)).figures()
    assert figures["crps_ratio"] == pytest.approx(expected, abs=2e-4)
    assert (figures["spread"], figures["mean_offset"]) == pytest.approx((std, mean), abs=1e-3)


def test_a_certain_posterior_has_no_ratio():
    fresh = trial("ode", 1)
    exact = fresh.exact(fresh.posed[0])
    figures = Distance.of(replace(exact, samples=exact.samples + 0.25), exact).figures()
    assert (figures["crps_ratio"], figures["crps"]) == (None, pytest.approx(0.25))


def test_the_report_gives_the_distance_to_the_exact_posterior(poisson_model, poisson_store, tmp_path):
    model = FoundModel("poisson", poisson_model)
    sample(model, from_store(model, [poisson_store.location], None, 40, Options(samples=128, seed=0)), str(tmp_path), 1)
    figures = json.loads((tmp_path / "metrics.json").read_text())["exact_posterior"]["u"]
    assert 1 < figures["crps_ratio"] < 1.06
    assert figures["exact_spread"] == pytest.approx(0.109, abs=0.001)
    assert f"{figures['crps_ratio']:.3f} times that of the exact posterior" in (tmp_path / "report.html").read_text()
