"""residual(u, u′, u″) = 0 between given end values, by central differences and Newton's method.

Second order. The Jacobian is tridiagonal, and comes from differences of the residual.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from numba import njit

from pipeline.equations.options import FAST

ORDER = 2
MAX_ITERATIONS = 50
TOLERANCE = 1e-8
NUDGE = 1e-6


@njit(inline="always", **FAST)
def solve(
    residual: Callable[..., float],
    gather: Callable[..., Any],
    table: Float[np.ndarray, "name solution*point"],
    arguments: tuple[Float[np.ndarray, "solution point"], float],
) -> None:
    """Refine each first guess in place, keeping its ends. One that does not converge becomes NaN."""
    solutions, spacing = arguments
    points = solutions.shape[1]
    lower, diagonal, upper, step = np.zeros(points), np.ones(points), np.zeros(points), np.zeros(points)

    for index in range(len(solutions)):
        u = solutions[index]
        converged = False
        for _ in range(MAX_ITERATIONS):
            for i in range(1, points - 1):
                given = gather(table, index * points + i)
                slope = (u[i + 1] - u[i - 1]) / (2 * spacing)
                bend = ((u[i + 1] - u[i]) - (u[i] - u[i - 1])) / spacing**2
                value = residual(u[i], slope, bend, given)
                # A large residual would swallow a small nudge in rounding.
                least = 1 + 1e-4 * abs(value)
                du, dslope, dbend = (
                    NUDGE * (least + abs(u[i])),
                    NUDGE * (least + abs(slope)),
                    NUDGE * (least + abs(bend)),
                )
                by_u = (residual(u[i] + du, slope, bend, given) - value) / du
                by_slope = (residual(u[i], slope + dslope, bend, given) - value) / (dslope * 2 * spacing)
                by_bend = (residual(u[i], slope, bend + dbend, given) - value) / (dbend * spacing**2)
                lower[i], diagonal[i], upper[i] = by_bend - by_slope, by_u - 2 * by_bend, by_bend + by_slope
                step[i] = -value

            for i in range(1, points - 1):
                pivot = 1 / (diagonal[i] - lower[i] * upper[i - 1])
                upper[i] *= pivot
                step[i] = (step[i] - lower[i] * step[i - 1]) * pivot
            moved, size = 0.0, 0.0
            for i in range(points - 2, 0, -1):
                step[i] -= upper[i] * step[i + 1]
                u[i] += step[i]
                moved += abs(step[i])
                size += abs(u[i])
            converged = moved <= TOLERANCE * size
            if converged or not np.isfinite(moved):
                break
        if not converged:
            u[:] = np.nan
