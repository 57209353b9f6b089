"""The home: where stores, checkpoints, models, reports and the embedded MLflow database are kept."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Self

from genicon_models.errors import InputError
from pipeline.runtime.console import size_in_words
from pipeline.runtime.storage import is_remote, names_in

DEFAULT_HOME = "genicon_home"
# Within a folder of results, until they are whole.
UNFINISHED = ".unfinished"


def require_no_password(text: str) -> None:
    if found := re.search(r"(\w+)://[^\s/:@]*:[^\s@]+@", text):
        raise InputError(
            f"The {found[1]}:// address holds a password, which would be recorded with the work. Give it in the "
            "environment instead: AWS_SECRET_ACCESS_KEY, MLFLOW_TRACKING_PASSWORD or FSSPEC_<PROTOCOL>_PASSWORD."
        )


def absolute(location: str) -> str:
    """A URL, or an absolute path: workers have other working folders."""
    require_no_password(location := location.removeprefix("file://"))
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
            if given.startswith("sqlite:///"):
                lasting(given.removeprefix("sqlite:///"))
            return given
        if is_remote(self.root):
            raise InputError(f"The home {self.root} cannot hold a database. Set MLFLOW_TRACKING_URI to a server.")
        return f"sqlite:///{self.at('mlflow.db')}"

    def new_report(self, name: str, job: str = "") -> str:
        """A folder for results: that of the same `job` if it was left unfinished, and else a new one."""
        taken, ending = names_in(self.at("reports")), f"-{job[:8]}" * bool(job)
        for earlier in taken:
            if job and ending in earlier and any(UNFINISHED in name for name in names_in(self.at("reports", earlier))):
                return self.at("reports", earlier)
        stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}{ending}"
        return self.at("reports", next(new for n in count(1) if (new := stem + f"-{n}" * (n > 1)) not in taken))

    def command(self, name: str, *arguments: str) -> str:
        """A command line that would use this home."""
        implied = absolute(os.environ.get("GENICON_HOME") or DEFAULT_HOME) == self.root
        return shlex.join(["python", "-m", f"pipeline.{name}", *arguments, *([] if implied else ["--home", self.root])])
