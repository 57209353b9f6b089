"""u_t + flux(u)_x = 0 on a ring, by finite volumes: WENO5 (Jiang–Shu), a Lax–Friedrichs flux, and RK4.

Fifth order in space on smooth cell averages. The state's dtype sets the precision.

LANES trajectories advance side by side, each with its own time step. Arrays are flat, with the lane varying
fastest, so every loop is long and runs over whole, aligned vectors.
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
LANES = 16

Cells = Float[np.ndarray, " cell*lane"]


@njit(**FAST)
def _aligned_zeros(size: int, dtype: np.dtype) -> Cells:
    spare = np.zeros(size + LANES, dtype)
    start = (64 - np.int64(spare.ctypes.data) % 64) % 64 // spare.itemsize
    return spare[start : start + size]


@njit(**FAST)
def _reconstruct(u: Cells, at_left: Cells, at_right: Cells) -> None:
    """The values at both faces of each cell; the first is the third cell of u."""
    real = u.dtype.type
    for i in range(len(at_left)):
        before, centre, after = u[i + LANES], u[i + 2 * LANES], u[i + 3 * LANES]
        d0, d1, d2, d3 = before - u[i], centre - before, after - centre, u[i + 4 * LANES] - after
        bend0, bend1, bend2 = d1 - d0, d2 - d1, d3 - d2
        slope0, slope1, slope2 = real(3) * d1 - d0, d1 + d2, real(3) * d2 - d3
        # Four times ε + β, for the stencils behind, across and ahead.
        rough0 = real(4e-6) + real(13 / 3) * bend0 * bend0 + slope0 * slope0
        rough1 = real(4e-6) + real(13 / 3) * bend1 * bend1 + slope1 * slope1
        rough2 = real(4e-6) + real(13 / 3) * bend2 * bend2 + slope2 * slope2
        # Divisions bound this loop. Weights relative to the central one need three, where the usual need five.
        common = rough1 / (rough0 * rough2)
        root0, root2 = common * rough2, common * rough0
        w0, w2 = root0 * root0, root2 * root2
        behind, ahead = w0 * (bend1 - bend0), w2 * (bend2 - bend1)
        right = d1 + real(2) * d2 - (real(2) * behind + real(3) * ahead) / (w0 + real(6) + real(3) * w2)
        left = d2 + real(2) * d1 - (real(2) * ahead + real(3) * behind) / (w2 + real(6) + real(3) * w0)
        at_right[i], at_left[i] = centre + real(1 / 6) * right, centre - real(1 / 6) * left


@njit(inline="always", **FAST)
def _fastest_wave(flux: Callable[..., float], given: Any, u: Float[np.ndarray, " cell"]) -> float:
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


@njit(**FAST)
def _runge_kutta_stage(phase: int, through: Cells, ratio: Cells, u: Cells, change: Cells, stage: Cells) -> None:
    """`through` is the flux at each face, and `ratio` is dt/dx."""
    real, size, edge = u.dtype.type, len(u), GHOSTS * LANES
    if phase < 3:
        reach, weight = real(1 if phase == 2 else 1 / 2), real(1 / 6 if phase == 0 else 1 / 3)
        for i in range(size):
            inflow = ratio[i] * (through[i] - through[i + LANES])
            change[i] += weight * inflow
            stage[i + edge] = u[i] + reach * inflow
    else:
        for i in range(size):
            u[i] += change[i] + real(1 / 6) * ratio[i] * (through[i] - through[i + LANES])
            stage[i + edge], change[i] = u[i], 0


@njit(**FAST)
def _wrap_around(stage: Cells) -> None:
    edge = GHOSTS * LANES
    first, last = stage[edge : 2 * edge], stage[-2 * edge : -edge]
    before, after = stage[:edge], stage[-edge:]
    for i in range(edge):
        before[i], after[i] = last[i], first[i]


@njit(inline="always", **FAST)
def solve(
    flux: Callable[..., float],
    gather: Callable[..., Any],
    table: Float[np.ndarray, "name trajectory"],
    arguments: tuple[Float[np.ndarray, "trajectory frame cell"], float, float, float, float],
) -> None:
    """Fill each trajectory from its first frame. A `time_step` of 0 lets the CFL number choose."""
    frames, spacing, interval, cfl, time_step = arguments
    real, count, size = frames.dtype.type, len(frames), frames.shape[2] * LANES
    speeds, steps = np.empty(count, frames.dtype), np.empty(count, np.int64)
    for trajectory in range(count):
        speeds[trajectory] = SPEED_MARGIN * _fastest_wave(flux, gather(table, trajectory), frames[trajectory, 0])
        needed = interval / time_step if time_step else interval * speeds[trajectory] / (cfl * spacing)
        steps[trajectory] = max(1, int(np.ceil(needed - 1e-9))) if needed <= MAX_STEPS_PER_FRAME else 0
    # Lanes wait for the slowest, so trajectories that need as many steps go together.
    order = np.argsort(-steps)

    faces = size + LANES
    u, change, ratio = _aligned_zeros(size, real), _aligned_zeros(size, real), _aligned_zeros(size, real)
    at_left, at_right = _aligned_zeros(faces + LANES, real), _aligned_zeros(faces + LANES, real)
    speed = _aligned_zeros(faces, real)
    given = _aligned_zeros(len(table) * faces, real).reshape(len(table), faces)
    stage = _aligned_zeros(size + 2 * GHOSTS * LANES, real)

    for start in range(0, count, LANES):
        group = order[np.minimum(np.arange(start, start + LANES), count - 1)]
        for lane, trajectory in enumerate(group):
            speed[lane::LANES] = speeds[trajectory]
            for i in range(frames.shape[2]):
                u[i * LANES + lane] = stage[(i + GHOSTS) * LANES + lane] = frames[trajectory, 0, i]
            for row in range(table.size // count):
                given[row, lane::LANES] = table[row, trajectory]

        for frame in range(1, frames.shape[1]):
            for step in range(steps[group[0]]):
                for lane, trajectory in enumerate(group):
                    if step in (0, steps[trajectory]):
                        ratio[lane::LANES] = interval / steps[trajectory] / spacing if step == 0 else 0
                for phase in range(4):
                    _wrap_around(stage)
                    _reconstruct(stage, at_left, at_right)
                    # The flux takes the place of a value that is no longer needed, which spares the cache.
                    for i in range(faces):
                        behind, ahead, known = at_right[i], at_left[i + LANES], gather(given, i)
                        jump = speed[i] * (ahead - behind)
                        at_right[i] = real(0.5) * (flux(behind, known) + flux(ahead, known) - jump)
                    _runge_kutta_stage(phase, at_right, ratio, u, change, stage)
            for lane, trajectory in enumerate(group):
                for i in range(frames.shape[2]):
                    frames[trajectory, frame, i] = u[i * LANES + lane] if steps[trajectory] else np.nan
