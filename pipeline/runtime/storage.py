"""Files at a path or a URL. Each appears whole or not at all, and an outage is never taken for a missing file."""

import json
import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import Any

import fsspec

from genicon_models.errors import InputError
from pipeline.runtime.outages import PATIENCE

# Ends the name of a file that is still being written, or whose writer was killed.
PARTIAL = ".partial"
_ABSENT = (FileNotFoundError, NotADirectoryError)
_REFUSALS = (*_ABSENT, FileExistsError, IsADirectoryError, PermissionError)


def is_remote(location: str) -> bool:
    return "://" in location


def _use[Result](location: str, request: Callable[[fsspec.AbstractFileSystem, str], Result]) -> Result:
    if not is_remote(location):
        return request(fsspec.filesystem("file"), location)
    server = "/".join(location.split("/")[:3])
    try:
        files, path = fsspec.url_to_fs(location)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {location}: {error}") from None
    # Other processes write here too, so a remembered listing would soon be wrong.
    files.dircache.use_listings_cache = False
    try:
        return PATIENCE.ask(server, lambda: request(files, path), _is_refusal, "Check its address and credentials.")
    except PermissionError as error:
        raise InputError(f"{location}: access is refused ({error}). Check the credentials.") from None


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, _REFUSALS)


def read_bytes(location: str) -> bytes | None:
    """None where there is no such file."""
    with suppress(*_ABSENT, IsADirectoryError):
        return _use(location, lambda files, path: files.cat_file(path))
    return None


@contextmanager
def reading(location: str) -> Iterator[Path]:
    """The file itself, or a local copy of it."""
    if not is_remote(location):
        yield Path(location)
        return
    with TemporaryDirectory() as folder:
        copy = Path(folder, f"copy{PurePosixPath(location).suffix}")
        _use(location, lambda files, path: files.get_file(path, str(copy)))
        yield copy


def read_json(location: str) -> Any:
    """None where the file is absent or cut short."""
    content = read_bytes(location)
    with suppress(ValueError):
        return json.loads(content or b"")
    return None


def size_of(location: str) -> int | None:
    """None where there is no such file."""
    with suppress(*_ABSENT):
        found = _use(location, lambda files, path: files.info(path))
        return found["size"] if found["type"] == "file" else None
    return None


def names_in(folder: str) -> list[str]:
    with suppress(*_ABSENT):
        paths = _use(folder, lambda files, path: [p for p in files.ls(path, detail=False) if p != path])
        return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
    return []


def sizes_under(folder: str) -> dict[str, int]:
    """Of every file at any depth, by its path within the folder."""

    def find(files: fsspec.AbstractFileSystem, root: str) -> dict[str, int]:
        found = files.find(root, detail=True)
        return {path[len(root) + 1 :]: file["size"] for path, file in found.items() if path != root}

    with suppress(*_ABSENT):
        return _use(folder, find)
    return {}


def write_bytes(location: str, content: bytes, *, durable: bool = True) -> None:
    """What is not `durable` may be cut short by a power failure, so its reader must check it."""
    if is_remote(location):
        _send(location, lambda files, path: files.pipe_file(path, bytes(content)))
    else:
        with writing(location, durable=durable) as draft:
            draft.write_bytes(content)


def create_remote(location: str, content: bytes) -> None:
    """Write it, unless it is there already."""
    with suppress(FileExistsError):
        _send(location, lambda files, path: files.pipe_file(path, content, mode="create"))


@contextmanager
def writing(location: str, *, durable: bool = True) -> Iterator[Path]:
    """A local file that moves to `location` if the block ends well."""
    if is_remote(location):
        with TemporaryDirectory() as folder:
            yield (draft := Path(folder, "draft"))
            move(draft, location)
        return
    draft = Path(f"{location}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    draft.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        if durable:
            with draft.open("r+b") as file:
                os.fsync(file.fileno())
        draft.replace(location)
    except OSError as error:
        error.filename = location
        raise
    finally:
        draft.unlink(missing_ok=True)


def move(source: Path, location: str) -> None:
    """A local file or folder. A local `location` must be on the same disk."""
    if not is_remote(location):
        source.replace(location)
    elif source.is_dir():
        # Zarr's descriptions go last, or missing chunks would read as gaps.
        for path in sorted(source.iterdir(), key=lambda path: path.name == "zarr.json"):
            move(path, f"{location}/{path.name}")
    else:
        _send(location, lambda files, path: files.put_file(str(source), path))


def _send(location: str, request: Callable[[fsspec.AbstractFileSystem, str], None]) -> None:
    def send(files: fsspec.AbstractFileSystem, path: str) -> None:
        try:
            request(files, path)
        except FileNotFoundError:
            # Some servers have real folders. On the others this would make a mistyped bucket.
            if files.async_impl:
                raise InputError(f"Cannot write {location}: there is no such bucket. Make it first.") from None
            files.makedirs(path.rpartition("/")[0], exist_ok=True)
            request(files, path)

    _use(location, send)


def remove(location: str) -> None:
    """A file or a whole folder, if it is there."""

    def delete(files: fsspec.AbstractFileSystem, path: str) -> None:
        if is_remote(location) and files.async_impl:
            # One by one, since `rm` would take brackets and stars in the path for a pattern.
            for file in files.find(path):
                files.rm_file(file)
        else:
            files.rm(path, recursive=True)

    with suppress(*_ABSENT):
        _use(location, delete)
