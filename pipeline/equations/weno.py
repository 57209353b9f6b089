"""u_t + flux(u)_x = 0 on a ring, by finite volumes: WENO5 (Jiang–Shu), a Lax–Friedrichs flux, and RK4.

Fifth order in space on smooth cell averages. The state's dtype sets the precision.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from numba import njit

from pipeline.equations.options import FAST

ORDER = 5
GHOSTS = 3
SPEED_MARGIN = 1.1
SPEED_PROBES = 101
MAX_STEPS_PER_FRAME = 1_000_000
# Loops run over whole vectors, past the last cell, rather than finish one cell at a time.
VECTOR = 16

Cells = Float[np.ndarray, " cell"]


@njit(**FAST)
def _reconstruct(u: Cells, at_left: Cells, at_right: Cells) -> None:
    """The values at both faces of each cell; entry i is for the cell u[i + 2]."""
    real = u.dtype.type
    for i in range(len(at_left)):
        d0, d1, d2, d3 = u[i + 1] - u[i], u[i + 2] - u[i + 1], u[i + 3] - u[i + 2], u[i + 4] - u[i + 3]
        bend0, bend1, bend2 = d1 - d0, d2 - d1, d3 - d2
        slope0, slope1, slope2 = real(3) * d1 - d0, d1 + d2, real(3) * d2 - d3
        rough0 = real(1e-6) + real(13 / 12) * bend0 * bend0 + real(0.25) * slope0 * slope0
        rough1 = real(1e-6) + real(13 / 12) * bend1 * bend1 + real(0.25) * slope1 * slope1
        rough2 = real(1e-6) + real(13 / 12) * bend2 * bend2 + real(0.25) * slope2 * slope2
        w0, w1, w2 = real(1) / (rough0 * rough0), real(6) / (rough1 * rough1), real(1) / (rough2 * rough2)
        right = w0 * (real(5) * d1 - real(2) * d0) + w1 * (d1 + real(2) * d2) + real(3) * w2 * (real(4) * d2 - d3)
        left = w2 * (real(5) * d2 - real(2) * d3) + w1 * (d2 + real(2) * d1) + real(3) * w0 * (real(4) * d1 - d0)
        at_right[i] = u[i + 2] + right / (real(6) * (w0 + w1 + real(3) * w2))
        at_left[i] = u[i + 2] - left / (real(6) * (w2 + w1 + real(3) * w0))


@njit(inline="always", **FAST)
def _fastest_wave(flux: Callable[..., float], given: Any, u: Cells) -> float:
    """max |flux′| over the range of u, which the solution never leaves."""
    low, high = np.float64(u.min()), np.float64(u.max())
    nudge = 1e-6 * max(abs(low), abs(high), 1e-30)
    fastest = 0.0
    for probe in range(SPEED_PROBES):
        value = low + (high - low) * probe / (SPEED_PROBES - 1)
        # Kept inside the range, since a flux such as u^1.5 is not defined beyond it.
        below, above = max(value - nudge, low), min(value + nudge, high)
        if above > below:
            fastest = max(fastest, abs(flux(above, given) - flux(below, given)) / (above - below))
    return fastest


@njit(inline="always", **FAST)
def solve(
    flux: Callable[..., float],
    gather: Callable[..., Any],
    table: Float[np.ndarray, "name trajectory"],
    arguments: tuple[Float[np.ndarray, "trajectory frame cell"], float, float, float, float],
) -> None:
    """Fill each trajectory from its first frame. A `time_step` of 0 lets the CFL number choose."""
    frames, spacing, interval, cfl, time_step = arguments
    real = frames.dtype.type
    cells = frames.shape[2]
    span = (cells + 2 + VECTOR - 1) // VECTOR * VECTOR
    stage = np.zeros(span + 2 * GHOSTS, frames.dtype)
    at_left, at_right = np.zeros(span + 1, frames.dtype), np.zeros(span, frames.dtype)
    through = np.zeros(span + 1, frames.dtype)
    u, change = np.zeros(span, frames.dtype), np.zeros(span, frames.dtype)

    for trajectory in range(len(frames)):
        given = gather(table, trajectory)
        speed = real(SPEED_MARGIN * _fastest_wave(flux, given, frames[trajectory, 0]))
        needed = interval / time_step if time_step else interval * speed / (cfl * spacing)
        if not needed <= MAX_STEPS_PER_FRAME:
            frames[trajectory, 1:] = np.nan
            continue
        steps = max(1, int(np.ceil(needed - 1e-9)))
        ratio = interval / steps / spacing
        for i in range(span):
            u[i] = stage[i + GHOSTS] = frames[trajectory, 0, i % cells]

        for frame in range(1, frames.shape[1]):
            for substep in range(4 * steps):
                for ghost in range(GHOSTS):
                    stage[ghost] = stage[cells + ghost]
                    stage[cells + GHOSTS + ghost] = stage[GHOSTS + ghost]
                _reconstruct(stage, at_left[:span], at_right)
                for i in range(span):
                    behind, ahead = at_right[i], at_left[i + 1]
                    through[i] = real(0.5) * (flux(behind, given) + flux(ahead, given) - speed * (ahead - behind))
                phase = substep % 4
                if phase < 3:
                    reach = real(ratio if phase == 2 else ratio / 2)
                    weight = real(ratio / 6 if phase == 0 else ratio / 3)
                    for i in range(span):
                        inflow = through[i] - through[i + 1]
                        change[i] += weight * inflow
                        stage[i + GHOSTS] = u[i] + reach * inflow
                else:
                    for i in range(span):
                        u[i] += change[i] + real(ratio / 6) * (through[i] - through[i + 1])
                        stage[i + GHOSTS], change[i] = u[i], 0
            for i in range(cells):
                frames[trajectory, frame, i] = u[i]
