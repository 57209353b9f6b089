"""The home: where stores, checkpoints, models, reports and the embedded MLflow database are kept."""

import os
import shlex
import shutil
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Self

import fsspec

from genicon_models.errors import InputError
from pipeline.runtime.console import size_in_words

DEFAULT_HOME = "genicon_home"


def is_remote(location: str) -> bool:
    return "://" in location


def absolute(location: str) -> str:
    """A URL, or an absolute path: workers have other working folders. Zarr writes `file://` unsafely."""
    location = location.removeprefix("file://")
    return location.rstrip("/") if is_remote(location) else str(Path(location).expanduser().resolve())


def lasting(location: str) -> str:
    """`absolute`, for somewhere that results are written."""
    location = absolute(location)
    if "/runtime_resources/working_dir_files/" in location:
        raise InputError(
            f"{location} is in a Ray job's temporary folder, and would vanish with it. "
            "Give an absolute path or a URL, with --home or GENICON_HOME."
        )
    return location


def filesystem(location: str) -> tuple[fsspec.AbstractFileSystem, str]:
    try:
        return fsspec.url_to_fs(location)
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {location}: {error}") from None


def require_space(location: str, needed: int, mend: str) -> None:
    if is_remote(location):
        return
    folder = next(path for path in (Path(location), *Path(location).parents) if path.exists())
    if not folder.is_dir():
        raise InputError(f"{folder} is a file, so nothing can be written under it. Choose another place.")
    if needed > (free := shutil.disk_usage(folder).free):
        raise InputError(
            f"This needs {size_in_words(needed)}, and {folder} has {size_in_words(free)} free. "
            f"{mend}, or choose another --out."
        )


@dataclass(frozen=True)
class Home:
    root: str

    @classmethod
    def resolve(cls, given: str | None) -> Self:
        return cls(lasting(given or os.environ.get("GENICON_HOME") or DEFAULT_HOME))

    def at(self, *parts: str) -> str:
        return "/".join([self.root, *parts])

    def store(self, name: str) -> str:
        return self.at("stores", f"{name}.zarr")

    @property
    def tracking_uri(self) -> str:
        if given := os.environ.get("MLFLOW_TRACKING_URI"):
            return given
        if is_remote(self.root):
            raise InputError(f"The home {self.root} cannot hold a database. Set MLFLOW_TRACKING_URI to a server.")
        return f"sqlite:///{self.at('mlflow.db')}"

    def new_report(self, name: str) -> str:
        stem = self.at("reports", f"{name}-{datetime.now():%Y%m%d-%H%M%S}")
        files, path = filesystem(stem)
        return next(
            stem + suffix for count in range(1, 1000) if not files.exists(path + (suffix := f"-{count}" * (count > 1)))
        )

    def command(self, name: str, *arguments: str) -> str:
        """A command line that would use this home."""
        implied = absolute(os.environ.get("GENICON_HOME") or DEFAULT_HOME) == self.root
        return shlex.join(["python", "-m", f"pipeline.{name}", *arguments, *([] if implied else ["--home", self.root])])
