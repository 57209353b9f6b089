"""Results appear in their folder only once they are whole, and replace nothing but earlier results."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from genicon_models.errors import InputError
from pipeline.runtime.home import filesystem, is_remote
from pipeline.store.reading import read_json


def require_replaceable(location: str, names: Sequence[str]) -> None:
    """The first of the `names` is a JSON file that says who wrote them."""
    files, root = filesystem(location)
    if files.isfile(root):
        raise InputError(f"{location} is a file. Give --out a folder.")
    earlier = read_json(f"{location}/{names[0]}")
    ours = isinstance(earlier, dict) and "genicon" in earlier
    if not ours and (taken := [name for name in names if files.exists(f"{root}/{name}")]):
        raise InputError(f"{location} already holds a {taken[0]} that genicon did not write. Choose another --out.")


@contextmanager
def drafted(location: str, names: Sequence[str]) -> Iterator[Path]:
    """A folder whose files replace those at `location`, in the order of `names`, if the block ends well."""
    files, root = filesystem(location)
    files.makedirs(root, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".draft-", dir=None if is_remote(location) else location) as draft:
        yield Path(draft)
        for name in reversed(names):
            if files.exists(f"{root}/{name}"):
                files.rm(f"{root}/{name}", recursive=True)
        for path in (Path(draft, name) for name in names if Path(draft, name).exists()):
            if is_remote(location):
                files.put(str(path), f"{root}/{path.name}", recursive=True)
            else:
                shutil.move(path, location)
