"""Waiting for a server that has stopped answering."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from genicon_models.errors import InputError
from pipeline.runtime.console import say
from pipeline.runtime.errors import RESUMABLE, StageFailedError

WAIT_MINUTES = 10.0
LONGEST_PAUSE_SECONDS = 3


@dataclass
class Patience:
    """This process's. A server that has never answered is more likely mistyped than down, and is not waited for."""

    minutes: float = WAIT_MINUTES
    in_worker: bool = False
    answered: set[str] = field(default_factory=set)
    silent: set[str] = field(default_factory=set)

    def take_over(self, minutes: float) -> None:
        """In a worker, whose driver has already reached the servers."""
        self.minutes, self.in_worker = minutes, True

    def ask[Result](
        self, server: str, request: Callable[[], Result], refusal: Callable[[Exception], bool], mend: str
    ) -> Result:
        """Repeat `request` until it is answered. A `refusal` is an answer too, and is raised."""
        deadline, pause = None, 0.25
        while True:
            try:
                result = request()
            except Exception as error:
                if _is_our_fault(error):
                    raise
                if refusal(error):
                    self._heard(server)
                    raise
                cause = brief(error)
                if not (self.in_worker or server in self.answered):
                    raise InputError(f"Cannot use {server}: {cause}\n{mend}") from None
                deadline = deadline or time.monotonic() + 60 * self.minutes
                if time.monotonic() >= deadline:
                    raise StageFailedError(
                        f"{server} did not answer for {self.minutes:g} min: {cause}\n{RESUMABLE}"
                    ) from None
                if server not in self.silent:
                    self.silent.add(server)
                    say(f"{server} does not answer ({cause}). Trying for up to {self.minutes:g} min.")
                time.sleep(pause := min(2 * pause, LONGEST_PAUSE_SECONDS))
            else:
                self._heard(server)
                return result

    def _heard(self, server: str) -> None:
        self.answered.add(server)
        if server in self.silent:
            self.silent.discard(server)
            say(f"{server} answers again.")


def brief(error: Exception | str) -> str:
    """One line, without the password that an address in it may hold."""
    return re.sub(r"://\S*@", "://", str(error)).strip().partition("\n")[0][:200] or type(error).__name__


def _is_our_fault(error: Exception) -> bool:
    """Clients report a failed request as an OSError, or as an error of their own."""
    return isinstance(error, InputError | StageFailedError) or (
        type(error).__module__ == "builtins" and not isinstance(error, OSError)
    )


PATIENCE = Patience()
