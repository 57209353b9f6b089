"""The error that means "mend your input", as opposed to a fault of the program."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Bad input. The message names the cause and the mend; commands print it and exit with status 2."""


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Put the file or key that is being worked on in front of any InputError."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The mend for a name that is not among `choices`."""
    known = list(choices)
    if close := get_close_matches(word, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known)}." if known else "There are none to choose from."
