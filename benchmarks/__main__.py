"""Times everything that users call, beside a peer or a baseline, and prints the rows of docs/benchmarks.md.

python -m benchmarks [PART ...]
"""

import argparse
import contextlib
import multiprocessing
import os
import sys
import tempfile

from benchmarks.timing import run_part

PARTS = [
    "start_up",
    "solvers",
    "weno",
    "smooth_simulation",
    "stores",
    "training",
    "ray_train",
    "sbi_race",
    "sampling",
    "doors",
]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS, metavar="PART", help=", ".join(PARTS))
    parts, failures = parser.parse_args().parts or PARTS, 0
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name in ("GENICON_HOME", "MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
            os.environ.pop(name, None)
        for name in parts:
            # Each in a process of its own, so that none inherits another's threads or caches.
            process = multiprocessing.get_context("spawn").Process(target=run_part, args=(name,))
            process.start()
            process.join()
            failures += bool(process.exitcode)
    return min(1, failures)


if __name__ == "__main__":
    sys.exit(main())
