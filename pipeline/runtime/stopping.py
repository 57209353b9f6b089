"""Ctrl-C and SIGTERM, as exceptions that always arrive."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

RETRY_SECONDS = 0.05


class Terminated(KeyboardInterrupt):
    """Schedulers send SIGTERM before they take a node away."""


def _terminate(*_: object) -> NoReturn:
    raise Terminated


@contextmanager
def stoppable() -> Iterator[None]:
    """Python drops an exception that lands in a finaliser or a weak reference's callback. A stop is then sent again."""
    report, retries = sys.unraisablehook, list[threading.Timer]()

    def send_again(dropped: Any) -> None:
        if not issubclass(dropped.exc_type, KeyboardInterrupt):
            report(dropped)
            return
        number = signal.SIGTERM if dropped.exc_type is Terminated else signal.SIGINT
        # Later and from another thread, or it would land in this hook.
        retries.append(threading.Timer(RETRY_SECONDS, signal.pthread_kill, [threading.get_ident(), number]))
        retries[-1].start()

    on_termination, sys.unraisablehook = signal.signal(signal.SIGTERM, _terminate), send_again
    try:
        yield
    finally:
        for retry in retries:
            retry.cancel()
        sys.unraisablehook = report
        signal.signal(signal.SIGTERM, on_termination)
