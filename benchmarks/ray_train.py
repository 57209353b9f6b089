"""`genicon train`: prompts a second from the store, and their share of as many workers' bare steps on ready batches.

The same steps are timed bare, half before and half after. Last is the time that the command takes besides its steps.
"""

import json
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks.inputs import stores_of
from benchmarks.jobs import job_of
from benchmarks.steps import seconds_a_step
from benchmarks.timing import run, show
from pipeline.runtime.cluster import Capacity, usable_cores
from pipeline.runtime.memory import reuse_freed_memory
from pipeline.training.crew import fit_workers
from pipeline.training.loop import Rank

# Each config, its workers and its steps. With no number of workers, so short a training does without Ray.
CASES = [
    ("poisson_noisy", None, 600),
    ("poisson_noisy", 1, 600),
    ("poisson_noisy", 2, 600),
    ("conservation_laws", 2, 200),
]


def bare_seconds(rank: int, workers: int, threads: int, meeting: str, config: str, steps: range) -> float:
    torch.set_num_threads(threads)
    reuse_freed_memory()
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    dist.init_process_group("gloo", meeting, rank=rank, world_size=workers)
    stores = stores_of(config)
    team = Rank(job_of(stores, stores[0].experiment.train), torch.device("cpu")).team
    ready = [team.episodes.at(step, team.lanes) for step in steps]
    seconds_a_step(team, 0, ready[:5])
    return seconds_a_step(team, 0, ready)


def time_bare(config: str, workers: int, steps: range) -> float:
    threads = fit_workers(Capacity((usable_cores(),), 0), workers, False, None).threads
    meeting = Path(tempfile.mkdtemp(dir="."), "meeting").resolve().as_uri()
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
        ranks = [pool.submit(bare_seconds, rank, workers, threads, meeting, config, steps) for rank in range(workers)]
        return max(each.result() for each in ranks)


def main() -> None:
    for config, workers, steps in CASES:
        line = f"genicon train --data {stores_of(config)[0].location} --steps {steps}"
        before, started = time_bare(config, workers or 1, range(steps // 2)), time.perf_counter()
        folder = run(f"{line} --workers {workers}" if workers else line).stdout.strip()
        whole, done = (
            time.perf_counter() - started,
            json.loads(Path(folder, "model.json").read_text())["card"]["training"],
        )
        bare, step = (
            statistics.mean([before, time_bare(config, workers or 1, range(steps // 2, steps))]),
            done["seconds"] / steps,
        )
        where = f"Ray Train, {done['hardware']}" if workers else "In the command's process"
        show(
            f"`{config}`",
            where,
            f"{done['batch'] / step:,.0f}",
            f"{bare / step:.0%}",
            f"{whole - done['seconds']:.0f} s",
        )
