"""From files of any kind to one source."""

import hashlib
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py

from genicon_models.errors import InputError
from genicon_models.spec import Variable
from pipeline.config.experiment import fingerprint
from pipeline.importing.arrays import from_arrays, open_numpy
from pipeline.importing.hdf5 import from_hdf5
from pipeline.importing.long_tables import COORDINATES, from_tables
from pipeline.importing.source import Source, joined
from pipeline.tables.files import table_file
from pipeline.tables.naming import Naming, parse_columns
from pipeline.tables.rows import LABELS

KINDS = {".npy": "npy", ".npz": "npz", ".h5": "hdf5", ".hdf5": "hdf5", ".hdf": "hdf5"}


@dataclass(frozen=True, kw_only=True)
class Hints:
    columns: Sequence[str] = ()
    axes: Mapping[str, Sequence[str]]
    wanted: Sequence[str] = ()
    units: Mapping[str, str] | None = None
    like: dict[str, Variable] | None = None


@contextmanager
def opened(locations: Sequence[str], hints: Hints) -> Iterator[tuple[Source, str]]:
    """The source, and a hash of the files' content."""
    with ExitStack() as stack:
        files = {location: stack.enter_context(table_file(location)) for location in locations}
        kind, *others = {KINDS.get(Path(location).suffix.lower(), "table") for location in files}
        if others:
            raise InputError("Give files of one kind: NumPy, HDF5 or tables.")
        chosen, scratch = parse_columns(hints.columns), stack.enter_context(tempfile.TemporaryDirectory())
        if kind == "table":
            names = dict.fromkeys([*LABELS, *COORDINATES, *hints.wanted, *(hints.like or ()), *chosen.values()])
            source = from_tables(
                files,
                Naming.of(list(names), hints.columns, hints.units, also={"operator": "prompt"}),
                hints.wanted,
                hints.like,
            )
        elif kind == "hdf5":
            sources = []
            for label, file in files.items():
                with _readable(label):
                    handle = stack.enter_context(h5py.File(file))
                sources.append(from_hdf5(handle, label, hints.axes))
            source = joined(sources).renamed(chosen)
        else:
            # Each archive has operators of its own, while lone arrays belong together.
            sets: dict[str, dict[str, Any]] = {}
            for label, file in files.items():
                with _readable(label):
                    sets.setdefault(label if kind == "npz" else locations[0], {}).update(open_numpy(file, scratch))
            source = joined([from_arrays(arrays, label, hints.axes) for label, arrays in sets.items()]).renamed(chosen)
        yield source, fingerprint(list(map(_digest, files.values())))


@contextmanager
def _readable(label: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, OSError, zipfile.BadZipFile) as error:
        if getattr(error, "errno", None):
            raise
        raise InputError(
            f"{label} cannot be read as plain arrays of numbers ({error!s:.120}). Save it again."
        ) from None


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
