"""Finding workers for a training, at its start and after a loss."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from genicon_models.errors import InputError
from genicon_models.learning.plan import LANES
from pipeline.runtime.cluster import Capacity, connect, may_have_gpus, usable_cores
from pipeline.runtime.console import counted, say
from pipeline.runtime.errors import StageFailedError
from pipeline.runtime.nodes import await_any_worker, grow, require_cpus, require_readable
from pipeline.store.reading import DESCRIPTION, Store

MAX_THREADS = 4


@dataclass(frozen=True, kw_only=True)
class Workers:
    count: int
    threads: int
    on_gpus: bool
    here: bool = False  # whether the one worker is this process

    def __str__(self) -> str:
        return (
            counted(self.count, "GPU")
            if self.on_gpus
            else f"{counted(self.count, 'CPU worker')} of {counted(self.threads, 'thread')}"
        )


def fit_workers(capacity: Capacity, wanted: int | None, on_gpus: bool, batch: int | None) -> Workers:
    """As many as fit. Ray Train would wait for ever for more."""
    room = capacity.room(on_gpus)
    count = min(wanted or (room if on_gpus else LANES), room, batch or room)
    threads = max(n for n in range(1, MAX_THREADS + 1) if sum(cpus // n for cpus in capacity.cpus_by_node) >= count)
    return Workers(count=count, threads=1 if on_gpus else threads, on_gpus=on_gpus)


def this_process(device: str) -> Workers:
    on_gpu = device != "cpu" and may_have_gpus()
    return Workers(count=1, threads=1 if on_gpu else min(usable_cores(), MAX_THREADS), on_gpus=on_gpu, here=True)


def choose_workers(wanted: int | None, device: str, batch: int | None) -> Workers:
    needed = min(wanted or 1, batch or wanted or 1)
    on_gpus = device != "cpu" and may_have_gpus() and grow(needed, on_gpus=True).room(on_gpus=True) > 0
    if device == "cuda" and not on_gpus:
        raise InputError("--device cuda: the Ray cluster has no GPUs. Add some, or leave the option out.")
    capacity = connect() if on_gpus else require_cpus(grow(needed, on_gpus=False))
    workers = fit_workers(capacity, wanted, on_gpus, batch)
    if wanted and workers.count < wanted:
        room = counted(capacity.room(on_gpus), "GPU" if on_gpus else "CPU")
        limit = f"a batch of {batch}" if workers.count == batch else room
        say(f"{wanted} workers were asked for, but with {limit} there is room for {workers.count}.")
    return workers


def regroup(first: Workers, stores: Sequence[Store]) -> Workers:
    """As many as at first if they can be had, and else as many as are left."""
    require_stores(stores)
    with suppress(StageFailedError):
        grow(first.count, first.on_gpus)
    workers = fit_workers(await_any_worker(first.on_gpus), first.count, first.on_gpus, None)
    # The number of threads can change the last bits of a sum.
    return replace(workers, threads=min(workers.threads, first.threads))


def require_stores(stores: Sequence[Store]) -> None:
    for store in stores:
        require_readable(store.location, f"{store.location}/{DESCRIPTION}")
