"""Time and peak memory of each stage at full size and at a tenth of it, and the gain from a second worker.

    python -m benchmarks.scale [--only size|workers] [--folder DIR]

Each stage is a whole command. Memory is the largest sum, over its processes, of their proportional set sizes.
It needs Linux, and 12 GB of disk.
"""

import argparse
import os
import re
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import xarray

SOLUTIONS, PAIRS, PROMPTS, DEMOS = 10_000_000, 16, 100_000, 3
BATCH, NETWORK = 128, "--set train.network=compact --set train.width=32 --set train.depth=1 --set train.questions=1"
# What each process of the training may allocate.
ALLOWED_BYTES = 3_200_000_000
_COLUMNS = ("prompt", "pair", "t", "c", "u0", "u")


@dataclass(frozen=True)
class Measured:
    seconds: float
    memory: int
    printed: str

    def __str__(self) -> str:
        return f"{self.seconds:5.0f} s {self.memory / 1e9:5.2f} GB"


def measure(line: str, cores: int | None = None, allowed: int | None = None) -> Measured:
    def confine() -> None:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
        if allowed:
            resource.setrlimit(resource.RLIMIT_DATA, (allowed, allowed))

    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile("w+") as log:
        command = psutil.Popen([sys.executable, "-m", *shlex.split(line)], stdout=log, stderr=log, preexec_fn=confine)
        while command.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                peak = max(peak, sum(one.memory_full_info().pss for one in [command, *command.children(True)]))
                command.wait(2)
        log.seek(0)
        measured = Measured(time.monotonic() - started, peak, log.read())
    if command.returncode:
        sys.exit(f"{line}\n{measured.printed}")
    return measured


def write_prompts(store: Path, prompts: int, table: Path) -> None:
    """Demos and one question for each operator, at every other point."""
    data = xarray.open_zarr(store, chunks=None).isel(pair=slice(DEMOS + 1), t=slice(None, None, 2))
    schema = pa.schema({name: pa.int64() if name in ("prompt", "pair") else pa.float32() for name in _COLUMNS})
    with pq.ParquetWriter(table, schema) as writer:
        for start in range(0, prompts, 2000):
            some = data.isel(operator=slice(start, min(start + 2000, prompts)))
            c, u = some["c"].values, some["u"].values
            u[:, -1] = np.nan
            prompt, pair, point = np.indices(c.shape)
            columns = [start + prompt, pair, some["t"].values[point], c, some["u0"].values[prompt, pair], u]
            writer.write_table(pa.table(dict(zip(_COLUMNS, map(np.ravel, columns), strict=True))).cast(schema))


def compare_sizes(folder: Path) -> None:
    results: dict[str, list[Measured]] = {}
    for share in (10, 1):
        home, operators, prompts = folder / f"share{share}", SOLUTIONS // PAIRS // share, PROMPTS // share
        store, table = home / "stores" / "ode.zarr", home / "prompts.parquet"
        sample = f"pipeline.batch_sample --task forward --keep-samples 16 --home {home}"
        # Training takes about one prompt from each operator.
        stages = {
            "simulate": f"pipeline.simulate ode --operators {operators} --home {home}",
            "train": f"pipeline.train --workers 2 --steps {operators // BATCH} {NETWORK} --home {home}",
            "batch_sample": f"{sample} --prompts {table}",
            # Left to itself only the larger job starts Ray, whose processes take memory whatever the size.
            "batch_sample, one worker": f"{sample} --prompts {table} --workers 1",
        }
        for stage, line in stages.items():
            if stage == "batch_sample":
                write_prompts(store, prompts, table)
            results.setdefault(stage, []).append(measure(line, allowed=ALLOWED_BYTES if stage == "train" else None))
            print(f"{stage} at 1/{share}: {results[stage][-1]}", file=sys.stderr, flush=True)
    stored = sum(path.stat().st_size for path in store.rglob("*") if path.is_file())
    print(f"The store has {stored / 1e9:.2f} GB; a training process may allocate {ALLOWED_BYTES / 1e9:.2f} GB.")
    for stage, (small, large) in results.items():
        ratios = f"time × {large.seconds / small.seconds:.1f}, memory × {large.memory / small.memory:.2f}"
        print(f"{stage:24} a tenth {small}   whole {large}   {ratios}", flush=True)


def compare_workers(folder: Path) -> None:
    """One worker on one core, and two on two. Training is timed from its first step to its last."""
    seconds: dict[str, list[float]] = {}
    for workers in (1, 2):
        common = f"--workers {workers} --home {folder}/workers{workers}"
        stages = {
            "simulate": "pipeline.simulate conservation_laws --operators 3000",
            "train": "pipeline.train --steps 150 --task forward --set train.network=compact --set train.questions=4",
            "batch_sample": "pipeline.batch_sample --operators 150 --samples 16384 --keep-samples 1",
        }
        for stage, line in stages.items():
            measured = measure(f"{line} {common}", cores=workers)
            trained = re.search(r"prompts in (\d+) s", measured.printed)
            seconds.setdefault(stage, []).append(float(trained[1]) if trained else measured.seconds)
    for stage, (one, two) in seconds.items():
        print(f"{stage:17} one {one:4.0f} s   two {two:4.0f} s   efficiency {one / two / 2:.0%}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["size", "workers"])
    parser.add_argument("--folder", help="where to keep the data meanwhile")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=arguments.folder) as folder:
        # Solvers are compiled once, and not in a timed run.
        for name in ("ode", "conservation_laws"):
            measure(f"pipeline.simulate {name} --preview --home {folder}")
        for name, compare in {"size": compare_sizes, "workers": compare_workers}.items():
            if arguments.only in (None, name):
                compare(Path(folder))


if __name__ == "__main__":
    main()
