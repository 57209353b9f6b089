"""Writing in the background, so that a slow or absent server does not hold up the work."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from queue import SimpleQueue
from typing import Any

# After a failure or Ctrl-C, what is waiting still gets this long to be written.
PARTING_SECONDS = 5
_END = object()


def in_background[Result](function: Callable[[], Result]) -> Future[Result]:
    """Unlike an executor's thread, this one does not keep the process from ending."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


@contextmanager
def backlog[Item](write: Callable[[list[Item]], None]) -> Iterator[Callable[[Item], None]]:
    """Gives a function that hands items over. `write` gets all that have gathered, and its error comes back here."""
    waiting: SimpleQueue[Any] = SimpleQueue()

    def work() -> None:
        ended = False
        while not ended:
            items = [waiting.get(), *(waiting.get() for _ in range(waiting.qsize()))]
            if ended := items[-1] is _END:
                items.pop()
            if items:
                write(items)

    def hand_over(item: Item) -> None:
        if outcome.done():
            outcome.result()
        waiting.put(item)

    outcome = in_background(work)
    try:
        yield hand_over
    except BaseException:
        waiting.put(_END)
        wait([outcome], PARTING_SECONDS)
        raise
    waiting.put(_END)
    outcome.result()
