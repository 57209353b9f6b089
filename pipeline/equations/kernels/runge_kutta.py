"""Systems of ODEs by Runge–Kutta methods, explicit or diagonally implicit.

The error of a step is estimated by taking it again in two halves, which works for any tableau. Steps never cross
a grid point, since forcing functions may have a kink there.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numba import njit

from pipeline.equations.kernels.options import FAST

MAX_STEPS_PER_INTERVAL = 20_000
# A share of the grid's spacing. A step this short is taken whatever its error, which gets past a jump.
SHORTEST_STEP = 1e-10
NEWTON_ITERATIONS = 20
# Errors are relative to a value, but need not be smaller than at this share of its largest so far.
FLOOR = 1e-3

Vector = Float[np.ndarray, " unknown"]


class Method(NamedTuple):
    order: int
    matrix: Float[np.ndarray, "stage stage"]
    weights: Float[np.ndarray, " stage"]
    nodes: Float[np.ndarray, " stage"]


def _method(order: int, rows: list[list[float]], weights: list[float]) -> Method:
    matrix = np.array([row + [0.0] * (len(rows) - len(row)) for row in rows], float)
    return Method(order, matrix, np.array(weights, float), matrix.sum(axis=1))


_STIFFLY_ACCURATE = [25 / 24, -49 / 48, 125 / 16, -85 / 12, 1 / 4]
METHODS = {
    "euler": _method(1, [[]], [1]),
    "rk4": _method(4, [[], [1 / 2], [0, 1 / 2], [0, 0, 1]], [1 / 6, 1 / 3, 1 / 3, 1 / 6]),
    # Hairer and Wanner's L-stable SDIRK4.
    "stiff": _method(
        4,
        [
            [1 / 4],
            [1 / 2, 1 / 4],
            [17 / 50, -1 / 25, 1 / 4],
            [371 / 1360, -137 / 2720, 15 / 544, 1 / 4],
            _STIFFLY_ACCURATE,
        ],
        _STIFFLY_ACCURATE,
    ),
}


@njit(**FAST)
def _invert(augmented: Float[np.ndarray, "unknown 2*unknown"]) -> None:
    """[A | I] into [I | A⁻¹]. LAPACK's call would cost more than the work, and raise where this gives NaN."""
    size = len(augmented)
    for column in range(size):
        best = column
        for row in range(column + 1, size):
            if abs(augmented[row, column]) > abs(augmented[best, column]):
                best = row
        scale = 1 / augmented[best, column]
        for i in range(2 * size):
            augmented[best, i], augmented[column, i] = augmented[column, i], augmented[best, i] * scale
        for row in range(size):
            factor = augmented[row, column] if row != column else 0.0
            for i in range(2 * size):
                augmented[row, i] -= factor * augmented[column, i]


@njit(inline="always", **FAST)
def _implicit_stage(
    rates: Callable[..., tuple[float, ...]],
    given: Float[np.ndarray, " name"],
    base: Vector,
    reach: float,
    value: Vector,
    largest: Vector,
    augmented: Float[np.ndarray, "unknown 2*unknown"],
    refresh: bool,
    tolerance: float,
) -> None:
    """Solve value = base + reach * rates(value) from the guess in `value`; NaN if Newton's method fails."""
    for iteration in range(NEWTON_ITERATIONS):
        rate = rates(value, given)
        size = len(rate)
        if iteration >= 3 or (refresh and iteration == 0):
            for j in range(size):
                kept = value[j]
                scale = max(abs(kept) + FLOOR * largest[j], abs(reach * rate[j]) if kept == 0 else 0.0)
                nudge = 1e-7 * scale if scale > 1e-290 else 1e-7
                value[j] = kept + nudge
                nudged = rates(value, given)
                value[j] = kept
                for i in range(size):
                    augmented[i, j] = (i == j) - reach * (nudged[i] - rate[i]) / nudge
                    augmented[i, size + j] = i == j
            _invert(augmented)
        # The left half has done its work, so its first column holds the residual.
        for i in range(size):
            augmented[i, 0] = base[i] + reach * rate[i] - value[i]
        settled = True
        for i in range(size):
            change = 0.0
            for j in range(size):
                change += augmented[i, size + j] * augmented[j, 0]
            value[i] += change
            settled &= abs(change) <= max(1e-2 * tolerance, 1e-13) * (abs(value[i]) + FLOOR * largest[i])
        if settled:
            break
    if not settled:
        value[0] = np.nan


@njit(inline="always", **FAST)
def solve(
    rates: Callable[..., tuple[float, ...]],
    gather: Callable[..., Any],
    arguments: tuple[
        Float[np.ndarray, "instance unknown point"],
        Float[np.ndarray, "forcing instance point"],
        Float[np.ndarray, "scalar instance"],
        Method,
        tuple[float, float, int, float, float, int],
    ],
) -> None:
    """Fill each instance from its first point. With `substeps` of 0, the tolerance chooses steps up to `longest`.

    `rates` is given the time, then the forcing functions, then the scalars.
    """
    (
        states,
        forcings,
        scalars,
        (order, matrix, weights, nodes),
        (start, spacing, substeps, longest, tolerance, degree),
    ) = arguments
    given, differences = np.zeros(1 + len(forcings) + len(scalars)), np.zeros((len(forcings), 4))
    # The length of a tuple is known to the compiler, which then unrolls the loops over unknowns.
    size, points = len(rates(np.zeros(states.shape[1]), given)), states.shape[2]
    state, whole, halves, largest = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    base, value = np.zeros(size), np.zeros(size)
    slopes, augmented = np.zeros((len(weights), size)), np.zeros((size, 2 * size))

    # One Euler step an interval needs nothing between the grid points, and is several times quicker without.
    on_grid = substeps == 1 and len(weights) == 1

    for instance in range(len(states)):
        for row in range(len(scalars)):
            given[1 + len(forcings) + row] = scalars[row, instance]
        for i in range(size):
            state[i] = states[instance, i, 0]
            largest[i] = abs(state[i])
        # Steps are shares of the spacing.
        proposed, alive = 1 / substeps if substeps else longest, True
        for point in range(points - 1 if on_grid else 0):
            given[0] = start + point * spacing
            for row in range(len(forcings)):
                given[1 + row] = forcings[row, instance, point]
            rate = rates(state, given)
            for i in range(size):
                states[instance, i, point + 1] = state[i] = state[i] + spacing * rate[i]
        for point in range(0 if on_grid else points - 1):
            first = max(0, min(point - degree // 3, points - 1 - degree))
            for row in range(len(forcings)):
                a, b = forcings[row, instance, first], forcings[row, instance, first + min(1, degree)]
                c, d = forcings[row, instance, first + min(2, degree)], forcings[row, instance, first + degree]
                differences[row, 0], differences[row, 1] = a, b - a
                differences[row, 2] = (c - 2 * b + a) / 2 if degree > 1 else 0
                differences[row, 3] = (d - 3 * (c - b) - a) / 6 if degree > 2 else 0

            done, tries = 0.0, 0
            while alive and done < 1 - 1e-11:
                step = min(proposed, 1 - done)
                for part in range(1 if substeps else 3):
                    length, since = (step, done) if part == 0 else (step / 2, done + (part - 1) * step / 2)
                    if part < 2:
                        for i in range(size):
                            whole[i], halves[i] = halves[i], state[i]
                    for stage in range(len(weights)):
                        moment = since + nodes[stage] * length
                        given[0], along = start + (point + moment) * spacing, point - first + moment
                        for row in range(len(forcings)):
                            higher = differences[row, 2] + (along - 2) * differences[row, 3]
                            given[1 + row] = differences[row, 0] + along * (differences[row, 1] + (along - 1) * higher)
                        for i in range(size):
                            base[i] = halves[i]
                        for earlier in range(stage):
                            for i in range(size):
                                base[i] += length * spacing * matrix[stage, earlier] * slopes[earlier, i]
                        reach = length * spacing * matrix[stage, stage]
                        if reach > 0:
                            for i in range(size):
                                value[i] = value[i] if stage else halves[i]
                            refresh = stage == 0 and part < 2
                            _implicit_stage(rates, given, base, reach, value, largest, augmented, refresh, tolerance)
                            for i in range(size):
                                slopes[stage, i] = (value[i] - base[i]) / reach
                        else:
                            rate = rates(base, given)
                            for i in range(size):
                                slopes[stage, i] = rate[i]
                    for stage in range(len(weights)):
                        for i in range(size):
                            halves[i] += length * spacing * weights[stage] * slopes[stage, i]

                finite, error = True, 0.0
                for i in range(size):
                    finite &= np.isfinite(halves[i]) and (substeps > 0 or np.isfinite(whole[i]))
                if not substeps:
                    for i in range(size):
                        allowed = (2**order - 1) * tolerance * (abs(halves[i]) + FLOOR * largest[i]) + 1e-300
                        error = max(error, abs(halves[i] - whole[i]) / allowed) if finite else np.inf
                    # A step that was cut short by a grid point says nothing against a longer one.
                    if error > 0.5 or (step == proposed and step < longest):
                        change = 0.85 * max(error, 1e-9) ** (-1 / (order + 1))
                        proposed = min(longest, max(SHORTEST_STEP, step * min(4.0, max(0.2, change))))
                    tries += 1
                if error <= 1 or step <= SHORTEST_STEP:
                    done, alive = done + step, finite
                    for i in range(size):
                        state[i], largest[i] = halves[i], max(largest[i], abs(halves[i]))
                alive &= tries < MAX_STEPS_PER_INTERVAL + 1 / longest
            for i in range(size):
                states[instance, i, point + 1] = state[i] if alive else np.nan
