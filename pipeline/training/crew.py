"""Finding workers for a training, at its start and after a loss."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from genicon_models.errors import InputError
from pipeline.runtime.cluster import connect, may_have_gpus
from pipeline.runtime.console import counted, say
from pipeline.runtime.errors import StageFailedError
from pipeline.runtime.nodes import await_any_worker, grow, require_cpus, require_readable
from pipeline.store.reading import DESCRIPTION, Store
from pipeline.training.plan import Workers, fit_workers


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
