"""An existing store. Nothing is read from a shard without checking it against its mark and checksums."""

import json
import shlex
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import zarr
from jaxtyping import Float32

from genicon_models.errors import InputError
from pipeline.config.experiment import Experiment, fingerprint
from pipeline.config.loading import build_experiment
from pipeline.equations.redraws import Redraws
from pipeline.runtime.home import Home, absolute, filesystem
from pipeline.store.layout import FORMAT_VERSION, Layout

COMPLETE = "_marks/complete.json"
Shard = dict[str, Float32[np.ndarray, "operator ..."]]


def read_json(location: str) -> Any:
    """None where the file is absent or cut short."""
    files, path = filesystem(location)
    try:
        return json.loads(files.cat_file(path))
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


class DamagedShardError(InputError):
    pass


@dataclass(frozen=True)
class Store:
    location: str
    layout: Layout

    @classmethod
    def open(cls, location: str) -> Self | None:
        """None where there is no store of ours."""
        location = absolute(location)
        attributes = (read_json(f"{location}/zarr.json") or {}).get("attributes", {})
        if not {"format_version", "config", "shard_size"} <= attributes.keys():
            return None
        if (version := attributes["format_version"]) > FORMAT_VERSION:
            raise InputError(f"{location} has format {version}, newer than this release's. Upgrade genicon.")
        experiment = build_experiment(attributes["config"], {}, source=location)
        return cls(location, Layout(experiment, attributes["shard_size"]))

    @classmethod
    def open_complete(cls, location: str, mend: str = "Check the path, or make one with simulate.") -> Self:
        if (store := cls.open(location)) is None:
            raise InputError(f"There is no store at {absolute(location)}. {mend}")
        if store.completed_at() is None:
            raise InputError(f"The store {store.location} is incomplete. To finish it: {store.repair_command}")
        return store

    @classmethod
    def newest(cls, home: Home) -> Self:
        files, folder = filesystem(home.at("stores"))
        names = (
            [path.rstrip("/").rsplit("/", 1)[-1] for path in files.ls(folder, detail=False)]
            if files.isdir(folder)
            else []
        )
        stores = [store for name in names if (store := cls.open(home.at("stores", name)))]
        if not stores:
            raise InputError(f"There is no store in {home.root}. Make one: {home.command('simulate', 'poisson_noisy')}")
        return cls.open_complete(max(stores, key=lambda store: store.completed_at() or 0).location)

    @property
    def experiment(self) -> Experiment:
        return self.layout.experiment

    @property
    def identity(self) -> str:
        """The same for any two stores that hold the same data."""
        return fingerprint([self.experiment.data_settings(), self.layout.operators])

    @property
    def repair_command(self) -> str:
        return shlex.join(["python", "-m", "pipeline.simulate", f"{self.location}/config.yaml", "--out", self.location])

    @cached_property
    def arrays(self) -> dict[str, zarr.Array]:
        return {name: zarr.open_array(f"{self.location}/{name}", mode="r") for name in self.experiment.stored}

    def seen_as(self, experiment: Experiment) -> Self:
        """The same data under the views, tasks and settings of another config of the same problem."""
        return type(self)(
            self.location,
            Layout(experiment.model_copy(update={"simulate": self.experiment.simulate}), self.layout.shard_size),
        )

    def completed_at(self) -> float | None:
        mark = read_json(f"{self.location}/{COMPLETE}")
        return mark["time"] if mark and mark["operators"] == self.layout.operators else None

    def redraws(self) -> Redraws:
        """Of a complete store. Those of format 1 stopped at the first blow-up, and so have none."""
        operators, counts = self.layout.operators, read_json(f"{self.location}/{COMPLETE}").get("redrawn", {})
        return Redraws(operators, operators * self.experiment.simulate.pairs, **counts)

    def mark_of(self, shard: int) -> str:
        return f"{self.location}/_marks/{shard}.json"

    def file_of(self, name: str, shard: int) -> str:
        return f"{self.location}/{name}/c.{shard}" + ".0" * (len(self.layout.dimensions_of(name)) - 1)

    def read(self, shard: int, names: Iterable[str]) -> Shard:
        operators, mark = self.layout.operators_in(shard), read_json(self.mark_of(shard))
        if not mark or mark["operators"] != [operators.start, operators.stop]:
            raise self._damaged(shard, "it has no completion mark")
        arrays = {}
        for name in names:
            files, path = filesystem(self.file_of(name, shard))
            # Zarr would read a missing or empty shard as its fill value, without a word.
            if not files.exists(path) or files.size(path) != mark["bytes"][name]:
                raise self._damaged(shard, f"{path} is missing or cut short")
            try:
                arrays[name] = np.asarray(self.arrays[name][operators.start : operators.stop])
            except ValueError:
                raise self._damaged(shard, f"{path} fails its checksum") from None
        return arrays

    def _damaged(self, shard: int, cause: str) -> DamagedShardError:
        return DamagedShardError(
            f"Shard {shard} of {self.location} is damaged: {cause}. To repair it: {self.repair_command}"
        )
