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
DAMPED_ITERATIONS = 2000
MOST_HALVINGS = 30
TOLERANCE = 1e-8
NUDGE = 1e-6
# A zigzag of this share of the solution's range, where advection outruns the grid, is the scheme's and not real.
ZIGZAG = 0.01

Points = Float[np.ndarray, " point"]
# ((u, u′, u″), given) -> the residual, the slope at each end, and a number that changes across any pole
Terms = Callable[..., tuple[float, float, float, float]]
# Below, on and above the diagonal, and the right-hand side.
System = tuple[Points, Points, Points, Points]


@njit(inline="always", **FAST)
def _linearise(
    terms: Terms,
    gather: Callable[..., Any],
    table: Any,
    first: int,
    u: Points,
    spacing: float,
    scale: float,
    system: System,
    branch: Points,
) -> tuple[float, bool]:
    """Returns the squared residual, and whether nudges for a solution of this `scale` were lost in its rounding."""
    (lower, diagonal, upper, load), length, misfit, lost = system, spacing * len(u), 0.0, 0
    for i in range(1, len(u) - 1):
        given, slope = gather(table, first + i), (u[i + 1] - u[i - 1]) / (2 * spacing)
        bend = ((u[i + 1] - u[i]) - (u[i] - u[i - 1])) / spacing**2
        value, _, _, branch[i] = terms((u[i], slope, bend), given)
        du, dslope = NUDGE * (scale + abs(u[i])), NUDGE * (scale / length + abs(slope))
        dbend = NUDGE * (scale / length**2 + abs(bend))
        with_u = terms((u[i] + du, slope, bend), given)[0] - value
        with_slope = terms((u[i], slope + dslope, bend), given)[0] - value
        with_bend = terms((u[i], slope, bend + dbend), given)[0] - value
        lost += abs(with_u) + abs(with_slope) + abs(with_bend) < 1e-11 * abs(value)
        by_slope, by_bend = with_slope / (dslope * 2 * spacing), with_bend / (dbend * spacing**2)
        lower[i], diagonal[i], upper[i] = by_bend - by_slope, with_u / du - 2 * by_bend, by_bend + by_slope
        load[i] = -value
        misfit += value * value
    return misfit, lost > 0


@njit(**FAST)
def _eliminate(system: System, step: Points) -> None:
    """Thomas's algorithm on the inner points."""
    lower, diagonal, upper, load = system
    for i in range(1, len(step) - 1):
        pivot = 1 / (diagonal[i] - lower[i] * step[i - 1] * (i > 1))
        step[i] = upper[i] * pivot
        load[i] = (load[i] - lower[i] * load[i - 1]) * pivot
    following = 0.0
    for i in range(len(step) - 2, 0, -1):
        following = step[i] = load[i] - step[i] * following


@njit(**FAST)
def _zigzags(u: Points, system: System) -> bool:
    outrun = 0
    for i in range(2, len(u) - 2):
        outrun += system[0][i] * system[2][i] < 0
    if not outrun:
        return False
    least, turns = (ZIGZAG * (u.max() - u.min())) ** 2, 0
    for i in range(1, len(u) - 1):
        turns += system[0][i] * system[2][i] < 0 and (u[i + 1] - u[i]) * (u[i - 1] - u[i]) > least
    return turns > 1


@njit(inline="always", **FAST)
def solve(
    terms: Terms,
    gather: Callable[..., Any],
    arguments: tuple[
        Float[np.ndarray, "solution point"], Float[np.ndarray, "name solution*point"], float, tuple[bool, bool]
    ],
) -> None:
    """Refine each first guess in place. One that does not converge becomes NaN."""
    solutions, table, spacing, has_slope = arguments
    points = solutions.shape[1]
    system = lower, diagonal, upper, load = np.zeros(points), np.ones(points), np.zeros(points), np.zeros(points)
    step, guess, branch, first_branch = np.zeros(points), np.zeros(points), np.zeros(points), np.zeros(points)
    # At an end with a slope: step[end] = offset + share * (4 * step[next] - step[next but one]).
    offset, share = np.zeros(2), np.zeros(2)

    for index in range(len(solutions)):
        u, converged, damped, least_misfit, boost, halvings = solutions[index], False, False, np.inf, 1.0, 0
        for i in range(points):
            guess[i], step[i] = u[i], 0
        for iteration in range(PLAIN_ITERATIONS + DAMPED_ITERATIONS):
            size = 0.0
            for i in range(points):
                size += abs(u[i])
            scale = boost * (size / points if size > 0 else 1.0)
            misfit, lost = _linearise(terms, gather, table, index * points, u, spacing, scale, system, branch)
            crossed = 0
            for i in range(points):
                first_branch[i] = first_branch[i] if iteration else branch[i]
                crossed += first_branch[i] != branch[i]
            if lost and boost < 1e20 and not crossed:
                boost *= 1e4
                continue
            boost = 1.0

            for side in range(2):
                if has_slope[side]:
                    end, inward = (0, 1) if side == 0 else (points - 1, -1)
                    given, du, near = gather(table, index * points + end), NUDGE * (scale + abs(u[end])), end + inward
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

            # Beyond a pole, such as that of u/(K + u), lie solutions that mean nothing.
            if damped and (crossed or not misfit < least_misfit):
                step *= 0.5
                u -= step
                halvings += 1
                if halvings > MOST_HALVINGS:
                    break
                continue
            least_misfit, moved, halvings = misfit, 0.0, 0
            _eliminate(system, step)
            for side in range(2):
                if has_slope[side]:
                    end, inward = (0, 1) if side == 0 else (points - 1, -1)
                    step[end] = offset[side] + share[side] * (4 * step[end + inward] - step[end + 2 * inward])
            for i in range(points):
                u[i] += step[i]
                moved += abs(step[i])
            astray = crossed > 0 or not np.isfinite(moved)
            converged = not astray and moved <= TOLERANCE * size
            if converged or (damped and astray):
                break
            if not damped and (astray or iteration >= PLAIN_ITERATIONS):
                # Start again, halving each step until it lowers the residual.
                damped, least_misfit = True, np.inf
                for i in range(points):
                    u[i], step[i] = guess[i], 0
        if not converged or _zigzags(u, system):
            u[:] = np.nan
