"""Conservation trajectories a second: `simulate` into a store, beside JAX on the same scheme and steps.

    python -m benchmarks.simulation

`simulate` is timed as a whole command, with the start of Python and Ray. JAX is timed after compiling, writes
nothing, has a process pinned to each core, and gets the best of several batch sizes.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import xarray

BATCHES = (8, 32, 128)
JAX_TRAJECTORIES = 2048


def time_simulate(store: str, operators: int, time_step: float | None) -> float:
    command = [sys.executable, "-m", "pipeline.simulate", "conservation_laws", "--seed", "2027", "--out", store]
    command += ["--operators", str(operators), *(["--set", f"equation.time_step={time_step}"] if time_step else [])]
    started = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return 100 * operators / (time.perf_counter() - started)


def time_jax(core: int, store: str, time_step: float | None, batch: int) -> tuple[float, float]:
    """One core's trajectories a second, and their mean distance from the store's."""
    os.sched_setaffinity(0, {core})
    from benchmarks.jax_weno import solve

    stored, count = xarray.open_zarr(store), JAX_TRAJECTORIES // (4 if time_step else 1)
    # Few pairs of many operators, so that the mix of slow and fast fluxes is the store's.
    chosen = stored.isel(operator=slice(count // 4), pair=slice(4 * core % 100, 4 * core % 100 + 4))
    ours = chosen["u"].to_numpy().reshape(count, 6, -1)
    abc = np.stack([chosen[name].to_numpy().repeat(4)[:, None] for name in "abc"])
    solve(ours[:batch, 0], abc[:, :batch], time_step, batch)
    started = time.perf_counter()
    theirs = solve(ours[:, 0], abc, time_step, batch)
    return count / (time.perf_counter() - started), float(np.abs(theirs - ours).mean())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--operators", type=int, default=10_000, help="at least 1,280")
    operators, cores = parser.parse_args().operators, sorted(os.sched_getaffinity(0))
    for label, time_step, share in (("CFL 0.8", None, 1), ("dt = 5e-4", 5e-4, 0.4)):
        with (
            tempfile.TemporaryDirectory() as folder,
            ProcessPoolExecutor(len(cores), multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool,
        ):
            ours = time_simulate(store := f"{folder}/store.zarr", int(operators * share), time_step)
            trials = []
            for batch in BATCHES:
                running = [pool.submit(time_jax, core, store, time_step, batch) for core in cores]
                rates, distances = zip(*(trial.result() for trial in running), strict=True)
                trials.append((sum(rates), batch, max(distances)))
        theirs, batch, distance = max(trials)
        print(
            f"{label}: simulate {ours:,.0f}/s, JAX {theirs:,.0f}/s (batch {batch}), ratio {ours / theirs:.1f}; "
            f"mean difference {distance:.0e}; {len(cores)} cores"
        )


if __name__ == "__main__":
    main()
