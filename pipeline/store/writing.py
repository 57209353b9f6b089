"""Making a store. Each shard has one writer, and counts only once its mark is written."""

import io
import json
import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zarr
from ruamel.yaml import YAML
from zarr.codecs import Crc32cCodec
from zarr.core.buffer import cpu
from zarr.storage import MemoryStore

from genicon_models.errors import InputError
from pipeline.config.equations import PythonFunction
from pipeline.config.experiment import Experiment, differences
from pipeline.equations.blocks import block_size, simulate_block
from pipeline.equations.redraws import Redraws
from pipeline.runtime.memory import reuse_freed_memory
from pipeline.runtime.nodes import unshared
from pipeline.runtime.storage import (
    PARTIAL,
    names_in,
    read_bytes,
    read_json,
    remove,
    size_of,
    sizes_under,
    write_bytes,
    writing,
)
from pipeline.store.layout import FORMAT_VERSION, SPLITS, Layout, split_of
from pipeline.store.reading import COMPLETE, DESCRIPTION, DamagedShardError, Shard, Store

LOCK = ".lock"


def plan_store(experiment: Experiment, location: str) -> Store:
    """The store that `experiment` makes at `location`. Writes nothing, and refuses to mix or overwrite."""
    if (existing := Store.open(location)) is None:
        others = [name for name in names_in(location) if not name.startswith(LOCK) and not name.endswith(PARTIAL)]
        # Another simulate may have begun here just now.
        if DESCRIPTION in others and Store.open(location):
            return plan_store(experiment, location)
        if others or size_of(location) is not None:
            raise InputError(f"{location} already holds something that is not a store. Choose another --out.")
        return Store(location, Layout.plan(experiment))
    if changes := differences(existing.experiment.data_settings(), experiment.data_settings()):
        raise InputError(
            f"The store {location} was made from another config: {'; '.join(changes[:3])}. It is left as it is. "
            "Give this one its own name with --set name=NEW, or its own place with --out; or delete that store."
        )
    # A finished store never shrinks, but an extension that was given up does not have to be finished.
    operators = max(experiment.simulate.operators, (read_json(f"{location}/{COMPLETE}") or {}).get("operators", 0))
    grown = experiment.model_copy(update={"simulate": experiment.simulate.model_copy(update={"operators": operators})})
    return Store(location, Layout(grown, existing.layout.shard_size))


def prepare_store(store: Store) -> None:
    """Write the description of the store and its arrays. Shards that are already there stay."""
    experiment, text = store.experiment, io.BytesIO()
    YAML().dump(experiment.settings(), text)
    described = _describe(store)
    # The group's comes first, so that the folder never holds anything without being recognisably this store.
    files = {DESCRIPTION: described[DESCRIPTION], "config.yaml": text.getvalue(), **described}
    if isinstance(experiment.equation, PythonFunction):
        files |= experiment.equation.files
    for name, content in files.items():
        if read_bytes(f"{store.location}/{name}") != content:
            write_bytes(f"{store.location}/{name}", content)


def _describe(store: Store) -> dict[str, bytes]:
    """Zarr's files, but for the shards."""
    layout, experiment, files = store.layout, store.experiment, dict[str, Any]()
    attributes = {"format_version": FORMAT_VERSION, "config": experiment.settings(), "shard_size": layout.shard_size}
    group = zarr.create_group(memory := MemoryStore(files), attributes=attributes)
    for name, axis in experiment.grid.items():
        group.create_array(name, data=np.asarray(axis.values, float), dimension_names=[name], fill_value=np.nan)
    for name in experiment.stored:
        shape = layout.shape_of(name)
        # An array that exists keeps its chunks, which its shards were written in.
        if earlier := read_json(f"{store.location}/{name}/{DESCRIPTION}"):
            files[f"{name}/{DESCRIPTION}"] = cpu.Buffer.from_bytes(json.dumps(earlier | {"shape": shape}).encode())
            continue
        # No compressor: on these values it would save a tenth of the space, and slow every read.
        group.create_array(
            name,
            shape=shape,
            dtype="float32",
            shards=(layout.shard_size, *shape[1:]),
            chunks=(layout.chunk_size_of(name), *shape[1:]),
            chunk_key_encoding={"name": "default", "separator": "."},
            compressors=[Crc32cCodec()],
            fill_value=np.nan,
            dimension_names=layout.dimensions_of(name),
            attributes={"units": experiment.units[name]} if name in experiment.units else {},
        )
    consolidate(memory)
    return {name: content.to_bytes() for name, content in files.items()}


def consolidate(location: str | MemoryStore) -> None:
    """Gather the arrays' descriptions where xarray looks for them."""
    with warnings.catch_warnings():
        # Zarr warns that this is not yet in its specification.
        warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
        zarr.consolidate_metadata(location)


def shard_writer(store: Store) -> Callable[[int], tuple[Redraws, bool]]:
    """A function that makes sure of one shard. It returns the shard's counts, and whether it had to be simulated."""
    if Store.open(store.location) is None:
        raise unshared(store.location, "A node that joined the cluster")
    reuse_freed_memory()
    return partial(_ensure_shard, store)


def is_sound(store: Store, shard: int) -> bool:
    try:
        store.read(shard, store.experiment.stored)
    except DamagedShardError:
        return False
    return True


def _ensure_shard(store: Store, shard: int) -> tuple[Redraws, bool]:
    operators, size = store.layout.operators_in(shard), block_size(store.experiment)
    if is_sound(store, shard):
        counts = read_json(store.mark_of(shard)).get("redrawn", {})
        return Redraws(len(operators), len(operators) * store.experiment.simulate.pairs, **counts), False
    blocks = [simulate_block(store.experiment, start // size) for start in operators[::size]]
    redraws = sum((block.redraws(len(operators) - index * size) for index, block in enumerate(blocks)), Redraws())
    arrays = {
        name: np.concatenate([one.arrays[name] for one in blocks])[: len(operators)] for name in store.experiment.stored
    }
    write_shard(store, shard, arrays, redraws)
    return redraws, True


def _counts(redraws: Redraws) -> dict[str, int]:
    return {"blew_up": redraws.blew_up, "replaced": redraws.replaced}


def write_shard(store: Store, shard: int, arrays: Shard, redraws: Redraws) -> None:
    operators, sizes = store.layout.operators_in(shard), {}
    remove(store.mark_of(shard))
    for name in store.experiment.stored:
        key, files = store.key_of(name, shard), dict[str, Any]()
        array = store.array_over(name, files).with_config({"write_empty_chunks": True})
        array[operators.start : operators.stop] = arrays[name]
        write_bytes(f"{store.location}/{name}/{key}", files[key].as_numpy_array().data, durable=False)
        sizes[name] = len(files[key])
    content = {"operators": [operators.start, operators.stop], "bytes": sizes, "redrawn": _counts(redraws)}
    write_bytes(store.mark_of(shard), json.dumps(content).encode(), durable=False)


def discard_store(location: str) -> None:
    """All but its lock. The description goes last, so that what is left is always known for a store."""
    for name in sorted(names_in(location), key=lambda name: name == DESCRIPTION):
        if not name.startswith(LOCK):
            remove(f"{location}/{name}")


def finish_store(store: Store, redraws: Redraws) -> None:
    """Write the catalogue, one shard at a time, and mark the store complete."""
    layout = store.layout
    scalars = [name for name in store.experiment.stored if layout.dimensions_of(name) == ("operator",)]
    schema = pa.schema(
        {"operator": pa.int64(), **dict.fromkeys(scalars, pa.float32()), "shard": pa.int64(), "split": pa.string()}
    )
    with writing(f"{store.location}/catalogue.parquet") as file, pq.ParquetWriter(file, schema) as catalogue:
        for shard in range(layout.shards):
            operators = np.asarray(layout.operators_in(shard))
            place = {"shard": np.full(len(operators), shard), "split": np.take(SPLITS, split_of(operators))}
            catalogue.write_table(pa.table({"operator": operators, **store.read(shard, scalars), **place}, schema))
    for name in sizes_under(store.location):
        if name.endswith(PARTIAL):
            remove(f"{store.location}/{name}")
    complete = {"operators": layout.operators, "time": time.time(), "redrawn": _counts(redraws)}
    write_bytes(f"{store.location}/{COMPLETE}", json.dumps(complete).encode())
