"""Commands that would write the same thing take turns. A claim ends with its holder, however that ends."""

import _thread
import fcntl
import os
import signal
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from genicon_models.errors import InputError
from pipeline.runtime.console import say
from pipeline.runtime.errors import StageFailedError
from pipeline.runtime.storage import create_remote, is_remote, read_bytes, remove, write_bytes

BEAT_SECONDS = 2.0
# Counted in a waiter's own readings, so that neither a wrong clock nor an outage makes a live holder look dead.
MISSED_BEATS = 10


@contextmanager
def claimed(lock: str, what: str) -> Iterator[None]:
    """Hold the file `lock` for the length of a block, after whoever holds it now."""

    def announce() -> None:
        lapse = f" If that was killed, its claim lapses in {MISSED_BEATS * BEAT_SECONDS:g} s." * is_remote(lock)
        say(f"Waiting for another command that is working on {what}.{lapse}")

    with (_leased if is_remote(lock) else _locked)(lock, announce):
        yield


@contextmanager
def _locked(path: str, announce: Callable[[], None]) -> Iterator[None]:
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    for attempt in count():
        with Path(path).open("a") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB * (attempt == 0))
            except BlockingIOError:
                announce()
                continue
            except OSError:
                break
            # The last holder removes the file, and a lock on a removed one keeps nobody out.
            try:
                if not os.path.samestat(Path(path).stat(), os.fstat(file.fileno())):
                    continue
            except FileNotFoundError:
                continue
            try:
                yield
            finally:
                Path(path).unlink(missing_ok=True)
            return
    # Some clusters' file systems are mounted without locks.
    Path(path).unlink(missing_ok=True)
    with _leased(f"{path}.lease", announce):
        yield


@contextmanager
def _leased(lease: str, announce: Callable[[], None]) -> Iterator[None]:
    """Object storage has no locks, so the holder shows that it lives by rewriting the file."""
    holder, released, lost = uuid.uuid4().hex.encode(), threading.Event(), threading.Event()
    _take(lease, holder, announce)

    def beat() -> None:
        while not released.wait(BEAT_SECONDS):
            # An outage that outlasts the wait is reported by the work itself.
            with suppress(StageFailedError, InputError):
                if not (read_bytes(lease) or b"").startswith(holder):
                    lost.set()
                    _thread.interrupt_main(signal.SIGTERM)
                    return
                if not released.is_set():
                    write_bytes(lease, holder + uuid.uuid4().hex.encode())

    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        yield
    except KeyboardInterrupt:
        if lost.is_set():
            raise StageFailedError(f"This command stood still for so long that another took over {lease}.") from None
        raise
    finally:
        released.set()
        # On a thread, so that an outage does not hold up Ctrl-C. A lease that is left behind lapses.
        leaving = threading.Thread(target=_give_back, args=(lease, holder, heart), daemon=True)
        leaving.start()
        leaving.join(2 * BEAT_SECONDS)


def _take(lease: str, holder: bytes, announce: Callable[[], None]) -> None:
    last, missed = None, 0
    while not (found := read_bytes(lease) or b"").startswith(holder):
        if not found:
            create_remote(lease, holder)
            continue
        if last is None:
            announce()
        last, missed = found, missed + 1 if found == last else 0
        if missed >= MISSED_BEATS:
            remove(lease)
        else:
            time.sleep(BEAT_SECONDS)


def _give_back(lease: str, holder: bytes, heart: threading.Thread) -> None:
    heart.join()
    with suppress(StageFailedError, InputError):
        if (read_bytes(lease) or b"").startswith(holder):
            remove(lease)
