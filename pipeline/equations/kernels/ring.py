"""u_t + flux(u)_x = 0 on a ring. Fifth order in space on smooth cell averages.

The solution never leaves its first range, so each trajectory's wave speed and steps are known ahead.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from numba import njit

from pipeline.equations.kernels.options import FAST
from pipeline.equations.kernels.weno import (
    GHOSTS,
    LANES,
    MAX_STEPS_PER_FRAME,
    SPEED_MARGIN,
    aligned_zeros,
    reconstruct,
    runge_kutta_stage,
    wrap_around,
)

ORDER = 5
SPEED_PROBES = 101
EPSILON = 1e-6


@njit(inline="always", **FAST)
def _fastest_wave(flux: Callable[..., tuple[float]], given: Any, low: float, high: float) -> float:
    """max |flux′| between two values."""
    nudge = 1e-6 * max(abs(low), abs(high), 1e-30)
    fastest = 0.0
    for probe in range(SPEED_PROBES):
        value = low + (high - low) * probe / (SPEED_PROBES - 1)
        # Kept inside the range, since a flux such as u^1.5 is not defined beyond it.
        below, above = max(value - nudge, low), min(value + nudge, high)
        if above > below:
            fastest = max(fastest, abs(flux((above,), given)[0] - flux((below,), given)[0]) / (above - below))
    return fastest


@njit(inline="always", **FAST)
def solve(
    flux: Callable[..., tuple[float]],
    gather: Callable[..., Any],
    arguments: tuple[
        Float[np.ndarray, "trajectory frame cell"],
        Float[np.ndarray, "name trajectory"],
        Float[np.ndarray, " trajectory"],
        tuple[float, float],
        tuple[float, float, float],
    ],
) -> None:
    """Fill each trajectory from its first frame. A `time_step` of 0 lets the CFL number choose."""
    frames, table, intervals, (lowest, highest), (spacing, cfl, time_step) = arguments
    real, count, size = frames.dtype.type, len(frames), frames.shape[2] * LANES
    speeds, steps = np.empty(count, frames.dtype), np.empty(count, np.int64)
    for trajectory in range(count):
        first, interval = frames[trajectory, 0], intervals[trajectory]
        low, high = min(lowest, first.min()), max(highest, first.max())
        speeds[trajectory] = SPEED_MARGIN * _fastest_wave(flux, gather(table, trajectory), low, high)
        needed = interval / time_step if time_step else interval * speeds[trajectory] / (cfl * spacing)
        steps[trajectory] = max(1, int(np.ceil(needed - 1e-9))) if needed <= MAX_STEPS_PER_FRAME else 0
    # Lanes wait for the slowest, so trajectories that need as many steps go together.
    order = np.argsort(-steps)

    faces = size + LANES
    u, change, ratio = aligned_zeros(size, real), aligned_zeros(size, real), aligned_zeros(size, real)
    at_left, at_right = aligned_zeros(faces + LANES, real), aligned_zeros(faces + LANES, real)
    speed = aligned_zeros(faces, real)
    given = aligned_zeros(len(table) * faces, real).reshape(len(table), faces)
    stage = aligned_zeros(size + 2 * GHOSTS * LANES, real)

    for start in range(0, count, LANES):
        group = order[np.minimum(np.arange(start, start + LANES), count - 1)]
        for lane, trajectory in enumerate(group):
            speed[lane::LANES] = speeds[trajectory]
            for i in range(frames.shape[2]):
                u[i * LANES + lane] = stage[(i + GHOSTS) * LANES + lane] = frames[trajectory, 0, i]
            for row in range(len(table)):
                given[row, lane::LANES] = table[row, trajectory]

        for frame in range(1, frames.shape[1]):
            for step in range(steps[group[0]]):
                for lane, trajectory in enumerate(group):
                    if step in (0, steps[trajectory]):
                        ratio[lane::LANES] = intervals[trajectory] / steps[trajectory] / spacing if step == 0 else 0
                for phase in range(4):
                    wrap_around(stage)
                    reconstruct(stage, at_left, at_right, EPSILON)
                    # The flux takes the place of a value that is no longer needed, which spares the cache.
                    for i in range(faces):
                        behind, ahead, known = at_right[i], at_left[i + LANES], gather(given, i)
                        jump = speed[i] * (ahead - behind)
                        at_right[i] = real(0.5) * (flux((behind,), known)[0] + flux((ahead,), known)[0] - jump)
                    runge_kutta_stage(phase, at_right, None, ratio, u, change, stage)
            for lane, trajectory in enumerate(group):
                for i in range(frames.shape[2]):
                    frames[trajectory, frame, i] = u[i * LANES + lane] if steps[trajectory] else np.nan
