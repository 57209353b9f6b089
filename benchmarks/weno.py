"""Conservation trajectories a second: `simulate` into a store, beside JAX and PyClaw.

`simulate` is timed as a whole command. A peer is timed after its imports and compiling, writes nothing, has a process
pinned to each core, and gets the best of several settings.
"""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
import xarray
from jaxtyping import Float
from scipy.signal import resample

from benchmarks.timing import SEED, command_seconds, show

JAX_TRAJECTORIES, PYCLAW_TRAJECTORIES = 2048, 100
# PyClaw has no Riemann solver for a cubic flux.
BURGERS = "--set operator.a=0 --set operator.b=0.5 --set operator.c=0"
REFERENCE_CELLS = 1600


def time_simulate(store: str, operators: int, options: str = "") -> float:
    line = f"genicon simulate conservation_laws --seed {SEED} --operators {operators} --out {store} {options}"
    return 100 * operators / command_seconds(line)


def time_jax(core: int, store: str, batch: int) -> tuple[float, float]:
    """One core's trajectories a second, and their mean distance from the store's."""
    os.sched_setaffinity(0, {core})
    from benchmarks.jax_weno import solve

    # Few pairs of many operators, so that the mix of slow and fast fluxes is the store's.
    chosen = xarray.open_zarr(store).isel(operator=slice(JAX_TRAJECTORIES // 4), pair=slice(4))
    ours = chosen["u"].to_numpy().reshape(JAX_TRAJECTORIES, 6, -1)
    abc = np.stack([chosen[name].to_numpy().repeat(4)[:, None] for name in "abc"])
    solve(ours[:batch, 0], abc[:, :batch], batch)
    started = time.perf_counter()
    theirs = solve(ours[:, 0], abc, batch)
    return len(ours) / (time.perf_counter() - started), float(np.abs(theirs - ours).mean())


def averaged(frames: Float[np.ndarray, "*frames fine"]) -> Float[np.ndarray, "*frames 100"]:
    return frames.reshape(*frames.shape[:-1], 100, -1).mean(axis=-1)


def refined(cells: Float[np.ndarray, " cell"], count: int) -> Float[np.ndarray, " fine"]:
    """The averages of the same smooth function over finer cells: differences of its integral."""
    integral = resample((cells - cells.mean()).cumsum() - (cells - cells.mean()), count) * count / len(cells)
    return np.roll(integral, -1) - integral + cells.mean()


def time_pyclaw(core: int, store: str, stepper: str) -> tuple[float, float, float]:
    """One core's trajectories a second at 100 cells; and its and the store's mean errors against far finer cells."""
    os.sched_setaffinity(0, {core})
    from benchmarks.pyclaw_weno import solve

    ours = xarray.open_zarr(store)["u"][0, :PYCLAW_TRAJECTORIES].to_numpy().astype(float)
    started = time.perf_counter()
    theirs = np.array([solve(start, stepper) for start in averaged(ours[:, 0])])
    rate = len(ours) / (time.perf_counter() - started)
    exact = averaged(np.array([solve(refined(start, REFERENCE_CELLS), "SSP104") for start in ours[:12, 0]]))
    return rate, *(float(np.abs(each[:12] - exact)[:, 1:].mean()) for each in (theirs, averaged(ours)))


def best_on_all_cores(work: Callable[..., tuple[float, ...]], store: str, settings: Iterable[Any]) -> tuple[float, ...]:
    cores, trials = sorted(os.sched_getaffinity(0)), []
    for setting in settings:
        with ProcessPoolExecutor(len(cores), multiprocessing.get_context("spawn")) as pool:
            found = [trial.result() for trial in [pool.submit(work, core, store, setting) for core in cores]]
        trials.append((sum(rate for rate, *_ in found), *found[0][1:]))
    return max(trials)


def main() -> None:
    time_simulate("compiling.zarr", 34)
    ours = time_simulate("cubic.zarr", 5000)
    theirs, distance = best_on_all_cores(time_jax, "cubic.zarr", (8, 32, 128))
    show("JAX", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}", f"mean difference {distance:.0e}")
    # PyClaw's upwind flux smears less than Lax and Friedrichs' does, so `simulate` gets twice the cells.
    ours = time_simulate("burgers.zarr", 1000, f"{BURGERS} --set grid.x.points=200")
    theirs, their_error, error = best_on_all_cores(time_pyclaw, "burgers.zarr", ("SSP104", "SSP33"))
    errors = f"mean error {error:.1e}, and PyClaw's {their_error:.1e}"
    show("PyClaw", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}", errors)
