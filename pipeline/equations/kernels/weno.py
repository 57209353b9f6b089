"""The finite-volume scheme for conservation laws: WENO5 (Jiang–Shu) and RK4, in the state's own precision.

LANES trajectories advance side by side, each with its own time step. Arrays are flat, with the lane varying
fastest, so every loop is long and runs over whole, aligned vectors.
"""

import numpy as np
from jaxtyping import Float
from llvmlite.binding import get_host_cpu_features
from numba import njit

from pipeline.equations.kernels.options import FAST

GHOSTS = 3
SPEED_MARGIN = 1.1
MAX_STEPS_PER_FRAME = 1_000_000
# One vector of float32. More would overflow the first cache of a processor without AVX-512.
LANES = 16 if get_host_cpu_features().get("avx512f") else 8

Cells = Float[np.ndarray, " cell*lane"]


@njit(**FAST)
def aligned_zeros(size: int, dtype: np.dtype) -> Cells:
    spare = np.zeros(size + 16, dtype)
    start = (64 - np.int64(spare.ctypes.data) % 64) % 64 // spare.itemsize
    return spare[start : start + size]


@njit(inline="always", **FAST)
def _steps(u: Cells, i: int) -> tuple[float, float, float, float]:
    before, centre, after = u[i + LANES], u[i + 2 * LANES], u[i + 3 * LANES]
    return before - u[i], centre - before, after - centre, u[i + 4 * LANES] - after


@njit(**FAST)
def reconstruct(u: Cells, at_left: Cells, at_right: Cells, epsilon: float) -> None:
    """The values at both faces of each cell; the first is the third cell of u."""
    real = u.dtype.type
    # In two loops, since a processor cannot overlap the turns of one with so long a chain of results.
    for i in range(len(at_left)):
        d0, d1, d2, d3 = _steps(u, i)
        bend0, bend1, bend2 = d1 - d0, d2 - d1, d3 - d2
        slope0, slope1, slope2 = real(3) * d1 - d0, d1 + d2, real(3) * d2 - d3
        # Four times ε + β, for the stencils behind, across and ahead.
        rough0 = real(4 * epsilon) + real(13 / 3) * bend0 * bend0 + slope0 * slope0
        rough1 = real(4 * epsilon) + real(13 / 3) * bend1 * bend1 + slope1 * slope1
        rough2 = real(4 * epsilon) + real(13 / 3) * bend2 * bend2 + slope2 * slope2
        # Weights relative to the central one need four divisions in all, where the usual need five.
        at_left[i], at_right[i] = rough1 / rough0, rough1 / rough2
    for i in range(len(at_left)):
        (d0, d1, d2, d3), centre = _steps(u, i), u[i + 2 * LANES]
        w0, w2 = at_left[i] * at_left[i], at_right[i] * at_right[i]
        behind, ahead = w0 * (d2 - d1 - (d1 - d0)), w2 * (d3 - d2 - (d2 - d1))
        right = d1 + real(2) * d2 - (real(2) * behind + real(3) * ahead) / (w0 + real(6) + real(3) * w2)
        left = d2 + real(2) * d1 - (real(2) * ahead + real(3) * behind) / (w2 + real(6) + real(3) * w0)
        at_right[i], at_left[i] = centre + real(1 / 6) * right, centre - real(1 / 6) * left


@njit(inline="always", **FAST)
def _net(through: Cells, gain: Cells | None, cell: int) -> float:
    net = through[cell] - through[cell + LANES]
    return net if gain is None else net + gain[cell]


@njit(**FAST)
def runge_kutta_stage(
    phase: int, through: Cells, gain: Cells | None, ratio: Cells, u: Cells, change: Cells, stage: Cells
) -> None:
    """`through` is the flux at each face, `gain` the source times dx, and `ratio` is dt/dx."""
    real, size, edge = u.dtype.type, len(u), GHOSTS * LANES
    if phase < 3:
        reach, weight = real(1 if phase == 2 else 1 / 2), real(1 / 6 if phase == 0 else 1 / 3)
        for i in range(size):
            inflow = ratio[i] * _net(through, gain, i)
            change[i] += weight * inflow
            stage[i + edge] = u[i] + reach * inflow
    else:
        for i in range(size):
            u[i] += change[i] + real(1 / 6) * ratio[i] * _net(through, gain, i)
            stage[i + edge], change[i] = u[i], 0


@njit(**FAST)
def wrap_around(stage: Cells) -> None:
    edge = GHOSTS * LANES
    first, last = stage[edge : 2 * edge], stage[-2 * edge : -edge]
    before, after = stage[:edge], stage[-edge:]
    for i in range(edge):
        before[i], after[i] = last[i], first[i]
