"""Posterior draws of a few standard normal unknowns, by importance sampling from a Laplace fit."""

from collections.abc import Callable
from functools import cache

import numpy as np
from jaxtyping import Float64
from scipy import optimize, special, stats

DRAWS = 512
WIDENING = 1.2
NUDGE = 1e-5

# Prediction less measurement, over the noise's standard deviation.
Misfits = Callable[[Float64[np.ndarray, "draw unknown"]], Float64[np.ndarray, "draw reading"]]


def posterior_draws(misfits: Misfits, unknowns: int) -> Float64[np.ndarray, "draw unknown"]:
    """Of equal weight, by systematic resampling."""

    def residuals(draws: Float64[np.ndarray, "draw unknown"]) -> Float64[np.ndarray, "draw residual"]:
        return np.concatenate([misfits(draws), draws], axis=1)

    def jacobian(point: Float64[np.ndarray, " unknown"]) -> Float64[np.ndarray, "residual unknown"]:
        nudged = residuals(point + NUDGE * np.eye(unknowns + 1, unknowns))
        return (nudged[:-1] - nudged[-1]).T / NUDGE

    fit = optimize.least_squares(lambda point: residuals(point[None])[0], np.zeros(unknowns), jacobian, ftol=1e-4)
    normals = _normals(unknowns)
    proposed = fit.x + WIDENING * normals @ np.linalg.inv(np.linalg.cholesky(fit.jac.T @ fit.jac))
    weights = special.softmax((np.square(normals).sum(axis=1) - np.square(residuals(proposed)).sum(axis=1)) / 2)
    return proposed[np.searchsorted(weights.cumsum(), (np.arange(DRAWS) + 0.5) / DRAWS)]


@cache
def _normals(unknowns: int) -> Float64[np.ndarray, "draw unknown"]:
    return special.ndtri(stats.qmc.Sobol(unknowns, rng=0).random(DRAWS))
