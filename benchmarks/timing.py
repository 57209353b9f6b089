"""What the parts of `python -m benchmarks` share. They run in a scratch folder."""

import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

# Of all that is simulated here. No model was trained or tuned on it.
SEED = 2035


def run_part(name: str) -> None:
    part = import_module(f"benchmarks.{name}")
    print(f"\n## {name}: {(part.__doc__ or '').splitlines()[0]}\n", flush=True)
    part.main()


def show(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def timed(work: Callable[[], object], repeats: int = 1) -> float:
    """The median, in seconds."""

    def once() -> float:
        started = time.perf_counter()
        work()
        return time.perf_counter() - started

    return statistics.median(once() for _ in range(repeats))


def run(line: str, status: int = 0) -> subprocess.CompletedProcess[str]:
    """A command of this environment, such as `genicon list`."""
    program, *arguments = shlex.split(line)
    ended = subprocess.run([Path(sys.executable).with_name(program), *arguments], capture_output=True, text=True)
    if ended.returncode != status:
        sys.exit(f"{line}\n{ended.stderr}")
    return ended


def command_seconds(line: str, repeats: int = 1, status: int = 0) -> float:
    return timed(lambda: run(line, status), repeats)
