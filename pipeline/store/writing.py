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

from genicon_models.errors import InputError
from pipeline.config.equations import PythonFunction
from pipeline.config.experiment import Experiment, differences
from pipeline.equations.blocks import block_size, simulate_block
from pipeline.equations.redraws import Redraws
from pipeline.runtime.home import filesystem
from pipeline.runtime.memory import reuse_freed_memory
from pipeline.store.layout import FORMAT_VERSION, SPLITS, Layout, split_of
from pipeline.store.reading import COMPLETE, DamagedShardError, Store, read_json


def plan_store(experiment: Experiment, location: str) -> Store:
    """The store that `experiment` makes at `location`. Writes nothing, and refuses to mix or overwrite."""
    if (existing := Store.open(location)) is None:
        files, path = filesystem(location)
        if files.exists(path) and (files.isfile(path) or files.ls(path)):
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
    layout, experiment = store.layout, store.experiment
    config = experiment.settings()
    attributes: dict[str, Any] = {"format_version": FORMAT_VERSION, "config": config, "shard_size": layout.shard_size}
    files, root = filesystem(store.location)
    # In one write, so that the folder is never a Zarr group without being recognisably this store.
    group = zarr.open_group(store.location, mode="a", attributes=dict(attributes), use_consolidated=False)
    group.update_attributes(attributes)
    files.makedirs(f"{root}/_marks", exist_ok=True)
    text, yaml = io.BytesIO(), YAML()
    yaml.dump(config, text)
    files.pipe_file(f"{root}/config.yaml", text.getvalue())
    if isinstance(experiment.equation, PythonFunction):
        for name, source in experiment.equation.files.items():
            files.makedirs(f"{root}/{name}".rpartition("/")[0], exist_ok=True)
            files.pipe_file(f"{root}/{name}", source)

    for name, axis in experiment.grid.items():
        array = group.require_array(
            name, shape=(axis.points,), dtype="float64", dimension_names=[name], fill_value=np.nan
        )
        array[:] = axis.values
    for name in experiment.stored:
        shape = layout.shape_of(name)
        if name in group:
            zarr.open_array(f"{store.location}/{name}", mode="r+").resize(shape)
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
    consolidate(store.location)


def consolidate(location: str) -> None:
    """Gather the arrays' descriptions where xarray looks for them."""
    with warnings.catch_warnings():
        # Zarr warns that this is not yet in its specification, and of each file of ours beside the arrays.
        warnings.simplefilter("ignore", zarr.errors.ZarrUserWarning)
        zarr.consolidate_metadata(location)


def shard_writer(store: Store) -> Callable[[int], tuple[Redraws, bool]]:
    """A function that makes sure of one shard. It returns the shard's counts, and whether it had to be simulated."""
    reuse_freed_memory()
    return partial(_ensure_shard, store)


def _ensure_shard(store: Store, shard: int) -> tuple[Redraws, bool]:
    try:
        store.read(shard, store.experiment.stored)
    except DamagedShardError:
        return _write_shard(store, shard), True
    operators, counts = len(store.layout.operators_in(shard)), read_json(store.mark_of(shard)).get("redrawn", {})
    return Redraws(operators, operators * store.experiment.simulate.pairs, **counts), False


def _counts(redraws: Redraws) -> dict[str, int]:
    return {"blew_up": redraws.blew_up, "replaced": redraws.replaced}


def _write_shard(store: Store, shard: int) -> Redraws:
    operators, size = store.layout.operators_in(shard), block_size(store.experiment)
    blocks = [simulate_block(store.experiment, start // size) for start in operators[::size]]
    files, mark = filesystem(store.mark_of(shard))
    paths = {name: filesystem(store.file_of(name, shard))[1] for name in store.experiment.stored}
    # Zarr merges with what a shard already holds, and fails where that is damaged.
    for path in (mark, *paths.values()):
        if files.exists(path):
            files.rm_file(path)
    for name in paths:
        values = np.concatenate([block.arrays[name] for block in blocks])[: len(operators)]
        array = zarr.open_array(f"{store.location}/{name}", mode="r+").with_config({"write_empty_chunks": True})
        array[operators.start : operators.stop] = values
    sizes = {name: files.size(path) for name, path in paths.items()}
    redraws = sum((block.redraws(len(operators) - index * size) for index, block in enumerate(blocks)), Redraws())
    content = {"operators": [operators.start, operators.stop], "bytes": sizes, "redrawn": _counts(redraws)}
    files.pipe_file(mark, json.dumps(content).encode())
    return redraws


def finish_store(store: Store, redraws: Redraws) -> None:
    """Write the catalogue, one shard at a time, and mark the store complete."""
    layout = store.layout
    scalars = [name for name in store.experiment.stored if layout.dimensions_of(name) == ("operator",)]
    schema = pa.schema(
        {"operator": pa.int64(), **dict.fromkeys(scalars, pa.float32()), "shard": pa.int64(), "split": pa.string()}
    )
    files, root = filesystem(store.location)
    with files.open(f"{root}/_marks/catalogue.partial", "wb") as file, pq.ParquetWriter(file, schema) as catalogue:
        for shard in range(layout.shards):
            operators = np.asarray(layout.operators_in(shard))
            place = {"shard": np.full(len(operators), shard), "split": np.take(SPLITS, split_of(operators))}
            catalogue.write_table(pa.table({"operator": operators, **store.read(shard, scalars), **place}, schema))
    files.mv(f"{root}/_marks/catalogue.partial", f"{root}/catalogue.parquet")
    complete = {"operators": layout.operators, "time": time.time(), "redrawn": _counts(redraws)}
    files.pipe_file(f"{root}/{COMPLETE}", json.dumps(complete).encode())
