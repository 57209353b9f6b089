"""residual(u, u′, u″) = 0 with a value or a slope at each end, by central differences and Newton's method.

Second order. The Jacobian is tridiagonal, and comes from differences of the residual. A slope is met by a
one-sided difference, so the residual is never needed at an end, where it may be singular.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from numba import njit

from pipeline.equations.kernels.options import FAST

ORDER = 2
PLAIN_ITERATIONS = 50
DAMPED_ITERATIONS = 400
TOLERANCE = 1e-8
NUDGE = 1e-6


@njit(inline="always", **FAST)
def solve(
    terms: Callable[..., tuple[float, float, float]],
    gather: Callable[..., Any],
    arguments: tuple[
        Float[np.ndarray, "solution point"], Float[np.ndarray, "name solution*point"], float, tuple[bool, bool]
    ],
) -> None:
    """Refine each first guess in place. One that does not converge becomes NaN.

    `terms` gives the residual and the slopes at the left and the right end.
    """
    solutions, table, spacing, has_slope = arguments
    points = solutions.shape[1]
    lower, diagonal, upper = np.zeros(points), np.ones(points), np.zeros(points)
    load, step, guess = np.zeros(points), np.zeros(points), np.zeros(points)
    # At an end with a slope: step[end] = offset + share * (4 * step[next] - step[next but one]).
    offset, share = np.zeros(2), np.zeros(2)

    for index in range(len(solutions)):
        u, converged, damped, least_misfit = solutions[index], False, False, np.inf
        for i in range(points):
            guess[i] = u[i]
        for iteration in range(PLAIN_ITERATIONS + DAMPED_ITERATIONS):
            misfit = 0.0
            for i in range(1, points - 1):
                given = gather(table, index * points + i)
                slope = (u[i + 1] - u[i - 1]) / (2 * spacing)
                bend = ((u[i + 1] - u[i]) - (u[i] - u[i - 1])) / spacing**2
                value = terms((u[i], slope, bend), given)[0]
                # A large residual would swallow a small nudge in rounding.
                least = 1 + 1e-4 * abs(value)
                du, dslope, dbend = (
                    NUDGE * (least + abs(u[i])),
                    NUDGE * (least + abs(slope)),
                    NUDGE * (least + abs(bend)),
                )
                by_u = (terms((u[i] + du, slope, bend), given)[0] - value) / du
                by_slope = (terms((u[i], slope + dslope, bend), given)[0] - value) / (dslope * 2 * spacing)
                by_bend = (terms((u[i], slope, bend + dbend), given)[0] - value) / (dbend * spacing**2)
                lower[i], diagonal[i], upper[i] = by_bend - by_slope, by_u - 2 * by_bend, by_bend + by_slope
                load[i] = -value
                misfit += value * value

            for side in range(2):
                if has_slope[side]:
                    end, inward = (0, 1) if side == 0 else (points - 1, -1)
                    given, du, near = gather(table, index * points + end), NUDGE * (1 + abs(u[end])), end + inward
                    wanted = terms((u[end], 0.0, 0.0), given)[1 + side]
                    by_u = (terms((u[end] + du, 0.0, 0.0), given)[1 + side] - wanted) / du
                    share[side] = 1 / (3 + 2 * inward * spacing * by_u)
                    excess = 4 * (u[near] - u[end]) - (u[near + inward] - u[end]) - 2 * inward * spacing * wanted
                    offset[side] = share[side] * excess
                    towards, away = (lower, upper) if side == 0 else (upper, lower)
                    misfit += (towards[near] * offset[side]) ** 2
                    load[near] -= towards[near] * offset[side]
                    diagonal[near] += 4 * share[side] * towards[near]
                    away[near] -= share[side] * towards[near]

            if damped and not misfit < least_misfit:
                step *= 0.5
                u -= step
                continue
            least_misfit = misfit

            for i in range(1, points - 1):
                pivot = 1 / (diagonal[i] - lower[i] * upper[i - 1])
                upper[i] *= pivot
                load[i] = (load[i] - lower[i] * load[i - 1]) * pivot
            moved, size, following = 0.0, 0.0, 0.0
            for i in range(points - 2, 0, -1):
                following = step[i] = load[i] - upper[i] * following
                u[i] += following
                moved += abs(following)
                size += abs(u[i])
            for side in range(2):
                if has_slope[side]:
                    end, inward = (0, 1) if side == 0 else (points - 1, -1)
                    step[end] = offset[side] + share[side] * (4 * step[end + inward] - step[end + 2 * inward])
                    u[end] += step[end]
                    moved += abs(step[end])
            converged = np.isfinite(moved) and moved <= TOLERANCE * size
            if converged or (damped and not np.isfinite(moved)):
                break
            if not damped and (iteration == PLAIN_ITERATIONS - 1 or not np.isfinite(moved)):
                # Whole steps went astray. Start again, halving each until it lowers the residual.
                damped, least_misfit = True, np.inf
                for i in range(points):
                    u[i], step[i] = guess[i], 0
        if not converged:
            u[:] = np.nan
