"""An existing store. Nothing is read from a shard without checking it against its mark and checksums."""

import shlex
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import zarr
from jaxtyping import Float32
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore

from genicon_models.errors import InputError
from pipeline.config.equations import Imported
from pipeline.config.experiment import Experiment, fingerprint
from pipeline.config.loading import build_experiment
from pipeline.config.mixtures import Membership
from pipeline.equations.redraws import Redraws
from pipeline.runtime.home import Home, absolute
from pipeline.runtime.storage import names_in, read_bytes, read_json, sizes_under
from pipeline.store.layout import FORMAT_VERSION, Layout

COMPLETE = "_marks/complete.json"
DESCRIPTION = "zarr.json"
# Before a training, checksums are verified for this long, by this many threads.
CHECK_SECONDS, CHECK_THREADS = 10, 4
Shard = dict[str, Float32[np.ndarray, "operator ..."]]


class DamagedShardError(InputError):
    pass


@dataclass(frozen=True)
class Store:
    location: str
    layout: Layout
    member: Membership | None = None  # where it is seen as one of a mixture

    @classmethod
    def open(cls, location: str) -> Self | None:
        """None where there is no store of ours."""
        location = absolute(location)
        attributes = (read_json(f"{location}/{DESCRIPTION}") or {}).get("attributes", {})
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
        stores = [store for name in names_in(home.at("stores")) if (store := cls.open(home.at("stores", name)))]
        if not stores:
            raise InputError(f"There is no store in {home.root}. Make one: {home.command('simulate', 'poisson_noisy')}")
        return cls.open_complete(max(stores, key=lambda store: store.completed_at() or 0).location)

    @property
    def experiment(self) -> Experiment:
        return self.layout.experiment

    @property
    def posed(self) -> Experiment:
        """The config whose tasks are asked of this store."""
        return self.member.mixture if self.member else self.experiment

    @property
    def identity(self) -> str:
        """The same for any two stores that hold the same data."""
        return fingerprint([self.experiment.data_settings(), self.layout.operators])

    @property
    def repair_command(self) -> str:
        if isinstance(self.experiment.equation, Imported):
            return "run the genicon import that made it again."
        return shlex.join(["python", "-m", "pipeline.simulate", f"{self.location}/config.yaml", "--out", self.location])

    @cached_property
    def descriptions(self) -> dict[str, bytes]:
        return {name: read_bytes(f"{self.location}/{name}/{DESCRIPTION}") or b"" for name in self.experiment.stored}

    def array_over(self, name: str, files: dict[str, Any]) -> zarr.Array:
        """The array, with its shards in `files`. Zarr only encodes and decodes: its own reads and writes are neither
        whole nor checked, and it takes a missing shard for one of NaN."""
        files[DESCRIPTION] = cpu.Buffer.from_bytes(self.descriptions[name])
        return zarr.open_array(MemoryStore(files), mode="r+", zarr_format=3)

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

    def key_of(self, name: str, shard: int) -> str:
        """The shard's file, within the array's folder."""
        return f"c.{shard}" + ".0" * (len(self.layout.dimensions_of(name)) - 1)

    def read(self, shard: int, names: Iterable[str]) -> Shard:
        operators, sizes, arrays = self.layout.operators_in(shard), self._marked_sizes(shard), {}
        for name in names:
            key = self.key_of(name, shard)
            content = read_bytes(path := f"{self.location}/{name}/{key}")
            if content is None or len(content) != sizes.get(name):
                raise self._damaged(shard, f"{path} is missing or cut short")
            try:
                array = self.array_over(name, {key: cpu.Buffer.from_bytes(content)})
            except KeyError, TypeError, ValueError:
                raise self._damaged(shard, f"{name}/{DESCRIPTION} is missing or unreadable") from None
            try:
                arrays[name] = np.asarray(array[operators.start : operators.stop])
            except ValueError:
                raise self._damaged(shard, f"{path} fails its checksum") from None
        return arrays

    def check(self) -> None:
        """Find damage now, and not hours into a training: any wrong size, and what checksums there is time for."""
        found, usual, deadline = sizes_under(self.location), self._marked_sizes(0), time.monotonic() + CHECK_SECONDS

        def check_shard(shard: int) -> None:
            sizes = {name: found.get(f"{name}/{self.key_of(name, shard)}") for name in self.experiment.stored}
            if sizes != usual or f"_marks/{shard}.json" not in found or time.monotonic() < deadline:
                self.read(shard, self.experiment.stored)

        with ThreadPoolExecutor(CHECK_THREADS) as pool:
            list(pool.map(check_shard, range(self.layout.shards)))

    def _marked_sizes(self, shard: int) -> dict[str, int]:
        operators, mark = self.layout.operators_in(shard), read_json(self.mark_of(shard)) or {}
        if mark.get("operators") != [operators.start, operators.stop]:
            raise self._damaged(shard, "it has no completion mark")
        return mark.get("bytes", {})

    def _damaged(self, shard: int, cause: str) -> DamagedShardError:
        return DamagedShardError(
            f"Shard {shard} of {self.location} is damaged: {cause}. To repair it: {self.repair_command}"
        )
