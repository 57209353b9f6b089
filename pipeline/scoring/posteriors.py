"""Exact posterior predictives: the best that any method could do, on the few problems where that is known."""

from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from jaxtyping import Float64
from scipy import special, stats

from genicon_models.noise import point_noise
from genicon_models.prediction import Prediction
from pipeline.config.experiment import Experiment
from pipeline.config.grid import Axis
from pipeline.config.loading import load_experiment, shipped_configs
from pipeline.equations.gaussian_process import Kernel, correlate
from pipeline.equations.instances import Instances
from pipeline.equations.solving import solve
from pipeline.scoring.distance import Posterior
from pipeline.scoring.importance import posterior_draws
from pipeline.tables.prompts import Posed

SAMPLES = 1024
KARHUNEN_LOEVE_TERMS = 8


def exact_posterior(experiment: Experiment, task: str) -> Posterior | None:
    """It goes by what a config says, not by its name: a copy has one too, and an edited equation has none."""
    for name, posterior in _KNOWN.items():
        if _as_posed(experiment, task) in _shipped_as_posed(name):
            return partial(posterior, experiment)
    return None


def _as_posed(experiment: Experiment, task: str) -> dict[str, Any]:
    """All that a posterior relies on. It reads the constants and the number of points for itself."""
    free: Any = {"grid": {"__all__": {"points"}}}
    settings = experiment.model_dump(include={"grid", "operator", "pair", "equation", "observe", "views"}, exclude=free)
    return settings | {"task": experiment.tasks[task]}


@cache
def _shipped_as_posed(name: str) -> list[dict[str, Any]]:
    experiment = load_experiment(str(shipped_configs()[name]))
    return [_as_posed(experiment, task) for task in experiment.tasks]


def solutions(experiment: Experiment, values: Mapping[str, Any]) -> Float64[np.ndarray, "first second point"]:
    """The noise-free u on one coordinate. The `values` broadcast to (first, second, point)."""
    fields = {name: np.array(value, float, ndmin=3) for name, value in values.items()}
    first, second, _ = np.broadcast_shapes(*(field.shape for field in fields.values()))
    return solve(experiment.equation, Instances.on_grid((first, second), experiment.grid).knowing(fields))["u"]


@cache
def _uniforms() -> Float64[np.ndarray, "2 sample"]:
    return stats.qmc.Sobol(2, rng=0).random(SAMPLES).T


def _point_mass(experiment: Experiment, posed: Posed) -> Prediction:
    """One demo settles the operator, so the posterior predictive is the truth."""
    assert posed.truth is not None
    return Prediction(np.tile(np.concatenate(list(posed.truth.values())), (2, 1)), posed.question.at)


def _ends(posed: Posed) -> Float64[np.ndarray, "2 demo"]:
    return np.array([demo["u"].values[[0, -1]] for demo in posed.demos]).T


def poisson_bulge(experiment: Experiment, posed: Posed) -> Float64[np.ndarray, " point"]:
    """The question's solution with both ends at zero, and its load pushing up."""
    return solutions(experiment, {"k": posed.question.given["k"].values, "u0": 0, "u1": 0, "s": 1})[0, 0]


def _with_ends(experiment: Experiment, posed: Posed, left: Any, right: Any, sign: Any = 1) -> Prediction:
    """Poisson's equation is linear: a line through the ends, plus the solution that is zero at both."""
    x, bulge = posed.question.at["u"][:, 0], poisson_bulge(experiment, posed)
    return Prediction(np.outer(left, 1 - x) + np.outer(right, x) + np.outer(sign, bulge), posed.question.at)


def _noisy_offset(experiment: Experiment, posed: Posed) -> Prediction:
    """The demos give u1 − u0 exactly. u0 is normal about their mean, cut off to keep both ends in [−1, 1]."""
    (lefts, rights), (first, second), sigma = _ends(posed), _uniforms(), experiment.constants["sigma"]
    rise, centre, width = np.mean(rights - lefts), lefts.mean(), max(sigma, 1e-9) / np.sqrt(len(lefts))
    low, high = (np.array([max(-1, -1 - rise), min(1, 1 - rise)]) - centre) / width
    left = stats.truncnorm.ppf(first, low, high, centre, width) + sigma * special.ndtri(second)
    return _with_ends(experiment, posed, left, left + rise)


def _random_boundary(experiment: Experiment, posed: Posed) -> Prediction:
    """u_r is uniform within 0.1 of every demo's right end, and a new right end is within 0.1 of it."""
    (lefts, rights), (first, second) = _ends(posed), _uniforms()
    low, high = max(-1, rights.max() - 0.1), min(1, rights.min() + 0.1)
    return _with_ends(experiment, posed, lefts[0], low + (high - low) * first + 0.2 * (second - 0.5))


def _two_peaks(experiment: Experiment, posed: Posed) -> Prediction:
    (left, right), up = _ends(posed)[:, 0], _uniforms()[0] < experiment.constants["chance_up"]
    return _with_ends(experiment, posed, left, right, sign=2 * up - 1)


@cache
def _rate_modes(axis: Axis) -> Float64[np.ndarray, "term point"]:
    _, sizes, modes = np.linalg.svd(correlate(np.eye(axis.points), Kernel("gp", 0.5), [axis], reused=False))
    return (sizes[:, None] * modes)[:KARHUNEN_LOEVE_TERMS]


def unknown_rate(experiment: Experiment, posed: Posed, sampler: Callable[..., Any] = posterior_draws) -> Prediction:
    """There is no closed form, so the leading terms of the rate k(x) are sampled."""
    axis, scalars = experiment.grid["x"], list(posed.question.given)
    modes, sigma = _rate_modes(axis), float(experiment.observations["u"].noises["noise_per_point"])
    seen = [np.searchsorted(axis.values, demo["u"].points[:, 0] - axis.spacing / 2) for demo in posed.demos]
    pairs, points = np.repeat(np.arange(len(seen)), list(map(len, seen))), np.concatenate(seen)
    measured = np.concatenate([demo["u"].values for demo in posed.demos])

    def under(terms: Float64[np.ndarray, "draw term"], given: Any) -> Float64[np.ndarray, "draw pair point"]:
        conditions = {name: [pair[name].values for pair in given] for name in scalars}
        return solutions(experiment, conditions | {"k": np.logaddexp(0, terms @ modes)[:, None]})

    draws = sampler(lambda terms: (under(terms, posed.demos)[:, pairs, points] - measured) / sigma, len(modes))
    smooth, at = under(draws, [posed.question.given])[:, 0], posed.question.at
    return Prediction(smooth + sigma * point_noise(len(smooth), at["u"], (0, 0)), at, noise_free=smooth)


_KNOWN: dict[str, Callable[[Experiment, Posed], Prediction]] = {
    "ode": _point_mass,
    "ode_nonidentifiable": _point_mass,
    "poisson_noisy": _noisy_offset,
    "poisson_random_boundary": _random_boundary,
    "poisson_two_peaks": _two_peaks,
    "reaction_diffusion": unknown_rate,
}
