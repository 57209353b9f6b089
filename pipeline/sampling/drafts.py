"""Results appear in their folder only once they are whole, and replace nothing but earlier results."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from genicon_models.errors import InputError
from pipeline.runtime.claims import claimed
from pipeline.runtime.home import UNFINISHED
from pipeline.runtime.storage import is_remote, move, names_in, read_json, remove, size_of, write_bytes

# While this exists the results are being replaced, and those that are there are ours.
REPLACING = f"{UNFINISHED}/replacing"


def require_replaceable(location: str, names: Sequence[str]) -> None:
    """The first of the `names` is a JSON file that says who wrote them."""
    if size_of(location) is not None:
        raise InputError(f"{location} is a file. Give --out a folder.")
    earlier = read_json(f"{location}/{names[0]}")
    ours = (isinstance(earlier, dict) and "genicon" in earlier) or size_of(f"{location}/{REPLACING}") is not None
    if not ours and (taken := [name for name in names_in(location) if name in names]):
        raise InputError(f"{location} already holds a {taken[0]} that genicon did not write. Choose another --out.")


@contextmanager
def drafted(location: str, names: Sequence[str]) -> Iterator[Path]:
    """A folder whose files replace those at `location` if the block ends well.

    The first and the last of the `names` are removed first and arrive last: where either is, all the data is too.
    """
    work, order = f"{location}/{UNFINISHED}", [*names[1:-1], names[0], names[-1]]
    with claimed(f"{work}.lock", location), _draft_folder(work) as draft:
        yield draft
        write_bytes(f"{location}/{REPLACING}", b"")
        for name in reversed(order):
            remove(f"{location}/{name}")
        for name in order:
            if (draft / name).exists():
                move(draft / name, f"{location}/{name}")
        remove(work)


@contextmanager
def _draft_folder(work: str) -> Iterator[Path]:
    if is_remote(work):
        with tempfile.TemporaryDirectory(prefix="genicon-draft-") as folder:
            yield Path(folder)
        return
    # That of a killed job may be there.
    remove(draft := f"{work}/draft")
    Path(draft).mkdir(parents=True)
    try:
        yield Path(draft)
    finally:
        remove(draft)
        with suppress(OSError):
            Path(work).rmdir()
