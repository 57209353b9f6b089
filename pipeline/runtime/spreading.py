"""Plain functions over many items: in this process while that is quicker, and as Ray tasks otherwise."""

import time
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, TypeVar

from genicon_models.errors import InputError
from pipeline.runtime.cluster import connect, is_connected, joins_a_cluster
from pipeline.runtime.console import counted, say

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work that one process finishes sooner than this does not repay starting Ray.
WORTH_RAY_SECONDS = 15.0
WORTH_RUNNING_RAY_SECONDS = 5.0

_built: dict[str, Callable[[Any], Any]] = {}


def spread(
    build: Callable[[], Callable[[Item], Result]],
    items: Iterable[Item],
    count: int,
    workers: int | None,
    *,
    use_gpus: bool = False,
) -> Iterator[Result]:
    """The results for `count` items, in order, with only a few in memory at a time.

    `build` runs once in each process that does work, and returns the function to apply. The first items are
    always done here, and their time decides about Ray.
    """
    worth_seconds = WORTH_RUNNING_RAY_SECONDS if joins_a_cluster() or is_connected() else WORTH_RAY_SECONDS
    work, remaining = build(), iter(items)
    busy = 0.0
    for done, item in enumerate(remaining, start=1):
        started = time.monotonic()
        result = work(item)
        took = time.monotonic() - started
        yield result
        # The first item also pays for imports and cold caches, so it counts only if it was long in itself.
        busy += took * (done > 1)
        expected = (busy / (done - 1) if done > 1 else took * (took > worth_seconds)) * (count - done)
        if expected > worth_seconds and (workers != 1 or joins_a_cluster()):
            yield from _on_ray(build, remaining, workers, use_gpus)


def _on_ray(build: Callable[[], Any], items: Iterator[Any], workers: int | None, use_gpus: bool) -> Iterator[Any]:
    import ray

    capacity = connect()
    gpus = int(use_gpus and capacity.gpus > 0)
    room = capacity.gpus if gpus else capacity.cpus
    running = min(workers or room, room)
    fewer = f" ({workers} were asked for; there is room for {room})" if workers and workers > room else ""
    say(f"Working on {counted(running, 'Ray worker')}{fewer}.")
    # max_calls=0, because Ray otherwise restarts a GPU worker after each task and the model with it.
    task = ray.remote(num_cpus=1, num_gpus=gpus, max_calls=0)(_apply)
    job, shared = uuid.uuid4().hex, [ray.put(build)]
    # Tasks queue behind a full cluster, so that no worker waits for this process between two of them.
    pending = deque(task.remote(job, shared, item) for item in islice(items, running * (2 if running == room else 1)))
    try:
        while pending:
            result = ray.get(pending.popleft())
            pending.extend(task.remote(job, shared, item) for item in islice(items, 1))
            yield result
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | OSError):
            raise error.cause from None
        raise
    finally:
        for unfinished in pending:
            ray.cancel(unfinished)


def _apply(job: str, shared: list[Any], item: Any) -> Any:
    """`shared` holds a reference, in a list so that Ray does not fetch it anew for every task."""
    import ray

    if job not in _built:
        _built.clear()
        _built[job] = ray.get(shared[0])()
    return _built[job](item)
