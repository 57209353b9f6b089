"""ODE and Poisson solutions a second: `simulate` into a store, beside batched NumPy and SciPy.

`simulate` is timed as a whole command, from the start of Python to the finished store. A baseline draws the same
priors and solves by the same scheme. It is timed after its imports, has a process pinned to each core, and gets the
best of several batch sizes, and writes a like Zarr store. Each equation is
rewritten as an expression never seen before.
"""

import multiprocessing
import os
import secrets
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import zarr
from jaxtyping import Float
from scipy.linalg import solveh_banded
from threadpoolctl import threadpool_limits

from benchmarks.solvers import time_simulate
from benchmarks.timing import show
from pipeline.config.loading import shipped_configs

SOLUTIONS, PAIRS = 4_000_000, 16
BATCHES = (512, 4096, 32_768)
BASELINE_SOLUTIONS = 2**20
SHARD = 32_768
Root = Float[np.ndarray, "point point"]
Pairs = tuple[Float[np.ndarray, "solution point"], Float[np.ndarray, "solution point"]]


def ode_batch(root: Root, count: int, random: np.random.Generator) -> Pairs:
    gain, drift = (random.uniform(*ends, count // PAIRS).repeat(PAIRS) for ends in ((0.5, 1.5), (-1, 1)))
    control, u = root @ random.standard_normal((50, count)), np.empty((50, count))
    u[0] = random.uniform(-1, 1, count)
    for step in range(49):
        u[step + 1] = u[step] + 0.02 * (gain * control[step] * u[step] + drift)
    return control.T, u.T


def poisson_batch(root: Root, count: int, random: np.random.Generator) -> Pairs:
    left, right = random.uniform(-1, 1, (2, count // PAIRS)).repeat(PAIRS, axis=1)
    source = np.log1p(np.exp(random.standard_normal((count, 101)) @ root))
    u = np.linspace(left, right, 101, axis=1) + random.normal(0, 0.1, (count, 1))
    u[:, 1:-1] += solveh_banded(np.outer([-1e4, 2e4], np.ones(99)), source[:, 1:-1].T, check_finite=False).T
    return source, u


# Each config's baseline, its grid, and its equation as shipped and as a user might write a like one.
PROBLEMS = {
    "ode": (ode_batch, np.linspace(0, 0.98, 50), "gamma1*c*u + gamma2", "gamma2 + {}*u*c*gamma1"),
    "poisson_noisy": (poisson_batch, np.linspace(0, 1, 101), "-u_xx - k", "u_xx + {}*k"),
}


def time_baseline(core: int, solve: Callable[..., Pairs], grid: Float[np.ndarray, " point"], batch: int) -> float:
    os.sched_setaffinity(0, {core})
    threadpool_limits(1)
    variances, modes = np.linalg.eigh(np.exp(-2 * np.subtract.outer(grid, grid) ** 2))
    root, random = (modes * np.sqrt(variances.clip(0))) @ modes.T, np.random.default_rng(core)
    with tempfile.TemporaryDirectory() as folder:
        shape, shards, chunks = ((rows, len(grid)) for rows in (BASELINE_SOLUTIONS, SHARD, SHARD // 8))
        layout = {"shape": shape, "shards": shards, "chunks": chunks, "compressors": [zarr.codecs.Crc32cCodec()]}
        arrays = [zarr.create_array(f"{folder}/{name}", dtype="float32", **layout) for name in "cu"]
        started = time.perf_counter()
        for start in range(0, BASELINE_SOLUTIONS, SHARD):
            batches = [solve(root, batch, random) for _ in range(SHARD // batch)]
            for array, parts in zip(arrays, zip(*batches, strict=True), strict=True):
                array[start : start + SHARD] = np.concatenate(parts, dtype=np.float32)
        return BASELINE_SOLUTIONS / (time.perf_counter() - started)


def best_baseline(solve: Callable[..., Pairs], grid: Float[np.ndarray, " point"]) -> float:
    cores = sorted(os.sched_getaffinity(0))
    with ProcessPoolExecutor(len(cores), multiprocessing.get_context("spawn")) as pool:
        trials = ([pool.submit(time_baseline, core, solve, grid, batch) for core in cores] for batch in BATCHES)
        return max(sum(one.result() for one in trial) for trial in trials)


def main() -> None:
    for name, (solve, grid, expression, rewritten) in PROBLEMS.items():
        own = rewritten.format(1 + secrets.randbelow(10**6) / 10**8)
        Path("own.yaml").write_text(shipped_configs()[name].read_text("utf-8").replace(expression, own), "utf-8")
        compiling = time_simulate("own.yaml", 34) - time_simulate("own.yaml", 34)
        ours, theirs = SOLUTIONS / time_simulate("own.yaml", SOLUTIONS // PAIRS), best_baseline(solve, grid)
        show(f"`{name}`", f"{compiling:.0f} s to compile", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}")
