"""Plain functions over many items: in this process while that is quicker, and as Ray tasks otherwise."""

import sys
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import Any

from genicon_models.errors import InputError
from pipeline.runtime.cluster import connect, is_connected, joins_a_cluster, usable_cores
from pipeline.runtime.console import counted, say
from pipeline.runtime.errors import StageFailedError
from pipeline.runtime.nodes import autoscaler, await_any_worker, grow, require_cpus
from pipeline.runtime.outages import PATIENCE

# Work that one process finishes sooner than this does not repay starting Ray.
WORTH_RAY_SECONDS = 15.0
WORTH_RUNNING_RAY_SECONDS = 5.0
RAY_START_SECONDS = 7.0
# Beyond this many, threads mostly wait for Python's lock.
MAX_THREADS = 4
# How often one item may lose its worker, and how often nodes are counted.
TASK_RETRIES, RECOUNT_SECONDS = 10, 5

_built: dict[str, Callable[[Any], Any]] = {}


def spread[Item, Result](
    build: Callable[[], Callable[[Item], Result]],
    items: Iterable[Item],
    count: int,
    workers: int | None,
    *,
    use_gpus: bool = False,
    threaded: bool = False,
    slow_to_load: bool = False,
) -> Generator[Result]:
    """The results for `count` items, in order, with only a few in memory at a time.

    `build` runs once in each process that does work, and returns the function to apply. The first items are
    always done here, and their time decides about Ray. If the function is safe to call from several threads,
    `threaded` lets this process use more than one core. If it is `slow_to_load`, a running Ray saves little.
    """
    worth_seconds = WORTH_RAY_SECONDS if slow_to_load else _worth_ray_seconds()
    work, remaining, threads = build(), iter(items), _threads(workers, threaded)
    busy, done, wanted, began = 0.0, 0, False, (time.monotonic(), time.process_time())
    with ThreadPoolExecutor(threads) as pool:
        # A single thread is this one, so that Ctrl-C need not wait for the item in hand.
        submit = pool.submit if threads > 1 else _deferred
        pending = deque(submit(_timed, work, item) for item in islice(remaining, threads))
        while pending:
            result, took = pending.popleft().result()
            # The first item also pays for imports and cold caches, so it counts only if it was long in itself.
            done, busy = done + 1, busy + took * (done > 0)
            each = busy / (done - 1) if done > 1 else took * (took > worth_seconds)
            saved = each * (count - done) / threads
            if threads > 1 and not joins_a_cluster():
                # Processes gain only the share of the cores that Python's lock leaves idle.
                used = (time.process_time() - began[1]) / (time.monotonic() - began[0]) / _cores(workers)
                saved *= max(0.01, 1 - used)
            wanted |= saved > worth_seconds and (workers != 1 or joins_a_cluster())
            pending.extend(submit(_timed, work, item) for item in islice(remaining, 0 if wanted else 1))
            yield result
    if done < count:
        yield from _on_ray(build, remaining, workers, use_gpus)


def expected_seconds(work_seconds: float, count: int, workers: int | None, *, threaded: bool) -> float:
    """What `spread` would take on this machine, for `count` items that take that long on one core."""
    here, spread_out = (work_seconds / min(count, each) for each in (_threads(workers, threaded), _cores(workers)))
    return spread_out + RAY_START_SECONDS if here - spread_out > _worth_ray_seconds() else here


def _worth_ray_seconds() -> float:
    return WORTH_RUNNING_RAY_SECONDS if joins_a_cluster() or is_connected() else WORTH_RAY_SECONDS


def _cores(workers: int | None) -> int:
    return min(workers or sys.maxsize, usable_cores())


def _threads(workers: int | None, threaded: bool) -> int:
    return min(_cores(workers), MAX_THREADS) if threaded else 1


def _timed[Item, Result](work: Callable[[Item], Result], item: Item) -> tuple[Result, float]:
    started = time.monotonic()
    return work(item), time.monotonic() - started


def _deferred(function: Callable[..., Any], *arguments: Any) -> Any:
    """Like a future, but the work is done by whoever asks for the result."""
    return SimpleNamespace(result=partial(function, *arguments))


def _on_ray(build: Callable[[], Any], items: Iterator[Any], workers: int | None, use_gpus: bool) -> Iterator[Any]:
    import ray

    capacity, grows = require_cpus(grow(1, on_gpus=False)), autoscaler().manages_nodes
    room = capacity.room(on_gpus := use_gpus and capacity.gpus > 0)
    running = workers or room if grows else min(workers or room, room)
    fewer = f" ({workers} were asked for; there is room for {room})" if workers and workers > running else ""
    say(f"Working on {counted(running, 'Ray worker')}{fewer}{', as the autoscaler brings nodes' * grows}.")
    # max_calls=0, because Ray otherwise restarts a GPU worker after each task and the model with it.
    task = ray.remote(num_cpus=1, num_gpus=int(on_gpus), max_calls=0, max_retries=TASK_RETRIES)(_apply)
    job, shared = uuid.uuid4().hex, [ray.put((build, PATIENCE.minutes))]
    pending: deque[Any] = deque()
    counted_at = time.monotonic()
    try:
        while True:
            if time.monotonic() - counted_at > RECOUNT_SECONDS:
                room, counted_at = connect().room(on_gpus) or await_any_worker(on_gpus).room(on_gpus), time.monotonic()
            # Tasks queue behind a full cluster, so that no worker waits for this process between two of them.
            # That queue is also what makes an autoscaler add nodes.
            queued = workers if workers and (grows or workers < room) else 2 * room
            pending.extend(task.remote(job, shared, item) for item in islice(items, max(0, queued - len(pending))))
            if not pending:
                return
            with suppress(ray.exceptions.GetTimeoutError):
                result = ray.get(pending[0], timeout=RECOUNT_SECONDS)
                pending.popleft()
                pending.extend(task.remote(job, shared, item) for item in islice(items, int(len(pending) < queued)))
                yield result
    except ray.exceptions.RayTaskError as error:
        if isinstance(error.cause, InputError | StageFailedError | OSError):
            raise error.cause from None
        raise
    except ray.exceptions.RayError as error:
        raise StageFailedError(f"Ray's workers keep dying: {error!s:.300}") from None
    finally:
        for unfinished in pending:
            ray.cancel(unfinished)


def _apply(job: str, shared: list[Any], item: Any) -> Any:
    """`shared` holds a reference, in a list so that Ray does not fetch it anew for every task."""
    import ray

    if job not in _built:
        _built.clear()
        build, minutes = ray.get(shared[0])
        PATIENCE.take_over(minutes)
        _built[job] = build()
    return _built[job](item)
