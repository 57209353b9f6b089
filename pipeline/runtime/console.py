"""Messages and progress, on standard error. Standard output carries only a command's result."""

import sys
import threading
import time
from types import TracebackType
from typing import Self

from tqdm import tqdm

LOG_INTERVAL_SECONDS = 10
# Its own lock is one between processes, for which Python starts a helper process.
tqdm.set_lock(threading.RLock())


def say(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def size_in_words(size: float) -> str:
    return tqdm.format_sizeof(size, "B")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def now() -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime())


class Progress:
    """A bar on a terminal, and a line now and then in a log."""

    def __init__(self, label: str, total: float) -> None:
        self.label, self.total = label, total
        self.started = self.logged = time.monotonic()
        layout = "{desc} {percentage:3.0f}% {bar:24} {elapsed}, {remaining} left{postfix}"
        self.bar = tqdm(desc=label, total=total, disable=None, leave=False, bar_format=layout, smoothing=0.05)

    def show(self, done: float, note: str = "") -> None:
        done = min(done, self.total)
        if not self.bar.disable:
            self.bar.set_postfix_str(note, refresh=False)
            self.bar.update(done - self.bar.n)
        elif (now := time.monotonic()) - self.logged >= LOG_INTERVAL_SECONDS:
            self.logged = now
            say(f"{self.label} {done / self.total:4.0%} after {now - self.started:.0f} s  {note}".rstrip())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self.bar.close()
