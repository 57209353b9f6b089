"""u_t + flux_x = viscosity u_xx + source, on a ring or between given ends.

The flux is WENO5's. Viscosity, sources, ends and a flux that varies in space are of second order. A solution can
leave its first range here, so the wave speed and the time step are chosen anew at every step.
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
    Cells,
    aligned_zeros,
    reconstruct,
    runge_kutta_stage,
    wrap_around,
)

ORDER = 2
RING, VALUE, SLOPE = 0, 1, 2
SECANTS = 4
RIEMANN_PROBES = 16
# So small that the weights do not depend on the units of u.
EPSILON = 1e-36

# (u, given) -> the flux, the source, and what is given at the left and at the right end
Terms = Callable[..., tuple[float, float, float, float]]
# With one more cell at each side.
Given = Float[np.ndarray, "name cell*lane"]


@njit(inline="always", **FAST)
def _set_ends(
    terms: Terms, gather: Callable[..., Any], given: Given, kinds: tuple[int, int], spacing: float, stage: Cells
) -> None:
    if kinds[0] == RING:
        wrap_around(stage)
    else:
        for side in range(2):
            first, inward = (GHOSTS * LANES, LANES) if side == 0 else (len(stage) - (GHOSTS + 1) * LANES, -LANES)
            for end in range(first, first + LANES):
                wanted = terms((stage[end],), gather(given, end - (GHOSTS - 1) * LANES))[2 + side]
                if kinds[side] == SLOPE:
                    for ghost in range(1, GHOSTS + 1):
                        rise = 2 * ghost * spacing * wanted * np.sign(inward)
                        stage[end - ghost * inward] = stage[end + ghost * inward] - rise
                else:
                    # The least nearby slope continues a smooth solution, but not a shock, which spans fewer cells.
                    rise = wanted - stage[end + inward]
                    for cell in range(1, 4):
                        further = stage[end + cell * inward] - stage[end + (cell + 1) * inward]
                        rise = np.sign(rise) * min(abs(rise), abs(further)) if rise * further > 0 else 0.0
                    for ghost in range(GHOSTS + 1):
                        stage[end - ghost * inward] = wanted + ghost * rise


@njit(inline="always", **FAST)
def _end_stiffness(
    terms: Terms, gather: Callable[..., Any], given: Given, kinds: tuple[int, int], stage: Cells, lane: int
) -> float:
    """How steeply a given slope varies with u. An end that cools quickly needs short steps."""
    steepest = 0.0
    for side in range(2):
        if kinds[side] == SLOPE:
            end = lane + (GHOSTS * LANES if side == 0 else len(stage) - (GHOSTS + 1) * LANES)
            known, nudge = gather(given, end - (GHOSTS - 1) * LANES), 1e-6 * abs(stage[end]) + 1e-9
            rise = terms((stage[end] + nudge,), known)[2 + side] - terms((stage[end],), known)[2 + side]
            steepest = max(steepest, abs(rise) / nudge)
    return steepest


@njit(inline="always", **FAST)
def _godunov_at_ends(
    terms: Terms,
    gather: Callable[..., Any],
    given: Given,
    kinds: tuple[int, int],
    stage: Cells,
    faces: tuple[Cells, Cells],
) -> None:
    """Beside a given value, set both sides of the face to the state that the exact Riemann solution has there.

    With Lax–Friedrichs alone, a shock that should enter can stay at the end for ever.
    """
    at_left, at_right = faces
    for side in range(2):
        for lane in range(LANES if kinds[side] == VALUE else 0):
            face = lane + (LANES if side == 0 else len(at_left) - 3 * LANES)
            end, outward = (face + (GHOSTS - 1) * LANES, -LANES) if side == 0 else (face + GHOSTS * LANES, LANES)
            outer = 1.5 * stage[end] - 0.5 * stage[end + outward]
            behind, ahead = (outer, at_left[face + LANES]) if side == 0 else (at_right[face], outer)
            known, state, least = gather(given, face), behind, np.inf
            for probe in range(RIEMANN_PROBES + 1):
                value = behind + (ahead - behind) * probe / RIEMANN_PROBES
                signed = terms((value,), known)[0] * np.sign(ahead - behind)
                state, least = (value, signed) if signed < least else (state, least)
            at_right[face] = at_left[face + LANES] = state


@njit(inline="always", **FAST)
def _survey(
    terms: Terms, gather: Callable[..., Any], given: Given, stage: Cells, longest: float, waves: Cells, stiffness: Cells
) -> None:
    """At each cell, |∂flux/∂u| over the values that a step may bring there, and |∂source/∂u|."""
    for i in range(len(waves)):
        known, here = gather(given, i + LANES), stage[i + GHOSTS * LANES]
        beside, nudge = stage[i + (GHOSTS + 1) * LANES], 1e-6 * abs(here) + 1e-9
        source = terms((here,), known)[1]
        stiffness[i] = abs(terms((here + nudge,), known)[1] - source) / nudge
        low = min(here, beside) + min(0, longest * source)
        stride = (max(here, beside) + max(0, longest * source) + nudge - low) / SECANTS
        fastest = 0.0
        for secant in range(SECANTS):
            rise = abs(terms((low + (secant + 1) * stride,), known)[0] - terms((low + secant * stride,), known)[0])
            fastest = rise if rise > fastest else fastest
        waves[i] = fastest / stride


@njit(**FAST)
def _greatest(values: Cells, by_lane: Float[np.ndarray, " lane"]) -> None:
    by_lane[:] = 0
    for start in range(0, len(values), LANES):
        for lane in range(LANES):
            by_lane[lane] = values[start + lane] if values[start + lane] > by_lane[lane] else by_lane[lane]


@njit(**FAST)
def _tile(cells: Cells) -> None:
    """Repeat the first value of each lane along it."""
    for i in range(LANES, len(cells)):
        cells[i] = cells[i - LANES]


@njit(inline="always", **FAST)
def solve(
    terms: Terms,
    gather: Callable[..., Any],
    arguments: tuple[
        Float[np.ndarray, "trajectory frame cell"],
        Float[np.ndarray, "name trajectory #frame cell"],
        Float[np.ndarray, " trajectory"],
        tuple[int, int],
        tuple[float, int],
        tuple[float, float, float],
    ],
) -> None:
    """Fill each trajectory from its first frame. What the table holds runs linearly from frame to frame."""
    frames, table, viscosities, kinds, (interval, fewest_steps), (spacing, cfl, time_step) = arguments
    real, count, cells = frames.dtype.type, len(frames), frames.shape[2]
    size, edge, in_time = cells * LANES, GHOSTS * LANES, table.shape[2] > 1
    faces, padded = size + LANES, size + 2 * LANES
    u, change, ratio = aligned_zeros(size, real), aligned_zeros(size, real), aligned_zeros(size, real)
    gain, waves, stiffness = aligned_zeros(size, real), aligned_zeros(size, real), aligned_zeros(size, real)
    at_left, at_right, moment = aligned_zeros(padded, real), aligned_zeros(padded, real), aligned_zeros(padded, real)
    speed, diffusion, stage = (
        aligned_zeros(faces, real),
        aligned_zeros(faces, real),
        aligned_zeros(size + 2 * edge, real),
    )
    given = aligned_zeros(len(table) * padded, real).reshape(len(table), padded)
    earlier, drift = np.zeros_like(given), np.zeros_like(given)
    # Times are shares of the interval between two frames.
    done, step, fastest, stiffest = np.zeros(LANES), np.zeros(LANES), np.zeros(LANES), np.zeros(LANES)
    # Lanes wait for the slowest, so trajectories of like viscosity go together.
    order = np.argsort(viscosities)

    for start in range(0, count, LANES):
        group = order[np.minimum(np.arange(start, start + LANES), count - 1)]
        change[:] = 0
        for lane, trajectory in enumerate(group):
            diffusion[lane::LANES] = viscosities[trajectory] / spacing
            for i in range(cells):
                u[i * LANES + lane] = stage[edge + i * LANES + lane] = frames[trajectory, 0, i]

        for frame in range(1, frames.shape[1]):
            for row in range(len(table) if in_time or frame == 1 else 0):
                for i in range(cells + 2):
                    cell = (i - 1) % cells if kinds[0] == RING else min(max(i - 1, 0), cells - 1)
                    for lane in range(LANES):
                        at, before = i * LANES + lane, table[row, group[lane], frame - 1, cell]
                        given[row, at] = earlier[row, at] = before
                        drift[row, at] = table[row, group[lane], frame * in_time, cell] - before
            done[:], phase = 0, 0
            while True:
                if in_time:
                    for lane in range(LANES):
                        moment[lane] = done[lane] + step[lane] * (0.0, 0.5, 0.5, 1.0)[phase]
                    _tile(moment)
                    for row in range(len(table)):
                        for i in range(padded):
                            given[row, i] = earlier[row, i] + moment[i] * drift[row, i]
                _set_ends(terms, gather, given, kinds, spacing, stage)
                if phase == 0:
                    if done.min() > 1 - 1e-9:
                        break
                    _survey(terms, gather, given, stage, interval / fewest_steps, waves, stiffness)
                    _greatest(waves, fastest)
                    _greatest(stiffness, stiffest)
                    for lane in range(LANES):
                        speed[lane], left = SPEED_MARGIN * fastest[lane], 1 - done[lane]
                        reach = 1 / spacing + _end_stiffness(terms, gather, given, kinds, stage, lane)
                        pace = ((speed[lane] + 2.2 * diffusion[lane]) * reach + 4 * stiffest[lane]) / cfl
                        needed = interval / time_step if time_step else max(interval * pace, fewest_steps)
                        if not needed <= MAX_STEPS_PER_FRAME:
                            needed, u[lane::LANES] = 1, np.nan
                        step[lane] = left / max(1, np.ceil(left * needed - 1e-6)) if left > 1e-9 else 0
                        ratio[lane] = step[lane] * interval / spacing
                    _tile(speed)
                    _tile(ratio)
                reconstruct(stage, at_left, at_right, EPSILON)
                _godunov_at_ends(terms, gather, given, kinds, stage, (at_left, at_right))
                for i in range(faces):
                    behind, ahead = at_right[i], at_left[i + LANES]
                    both = terms((behind,), gather(given, i))[0] + terms((ahead,), gather(given, i + LANES))[0]
                    viscous = diffusion[i] * (stage[i + GHOSTS * LANES] - stage[i + (GHOSTS - 1) * LANES])
                    at_right[i] = 0.5 * (both - speed[i] * (ahead - behind)) - viscous
                for i in range(size):
                    gain[i] = spacing * terms((stage[i + GHOSTS * LANES],), gather(given, i + LANES))[1]
                runge_kutta_stage(phase, at_right, gain, ratio, u, change, stage)
                phase = (phase + 1) % 4
                if phase == 0:
                    done += step
            for lane, trajectory in enumerate(group):
                for i in range(cells):
                    frames[trajectory, frame, i] = stage[edge + i * LANES + lane]
