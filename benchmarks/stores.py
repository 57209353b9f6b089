"""Reading a store and `genicon import`, beside the plainest way to read the same bytes."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray

from benchmarks.inputs import stores_of
from benchmarks.timing import command_seconds, show, timed


def main() -> None:
    (store,), names = stores_of("poisson_noisy"), ["k", "u"]
    files = [path for name in names for path in Path(store.location, name).glob("c.*")]
    size = sum(path.stat().st_size for path in files) / 1e6
    ours = timed(lambda: [len(store.read(shard, names)) for shard in range(store.layout.shards)], 3)
    peers = {
        "xarray": lambda: xarray.open_zarr(store.location)[names].load(),
        "the files' bytes": lambda: [len(path.read_bytes()) for path in files],
    }
    for label, read in peers.items():
        show(f"Reading {size:.0f} MB, checked", f"{size / ours:,.0f} MB/s", label, f"{ours / timed(read, 3):.2f}")

    data = xarray.open_zarr(store.location)[names].load()
    for suffix, sizes in {"npz": (34, 20_000), "csv": (34, 1000)}.items():
        for operators in sizes:
            some, file = data.isel(operator=slice(operators)), Path(f"data{operators}.{suffix}")
            if suffix == "npz":
                np.savez(file, **{name: some[name].values for name in [*names, "x"]})
                label, read = "`np.load`", partial(lambda file: dict(np.load(file)), file)
            else:
                some.to_dataframe().to_csv(file, float_format="%.5g")
                label, read = "`pd.read_csv`", partial(pd.read_csv, file)
            ours = command_seconds(f"genicon import {file} --name {suffix}{operators}")
            show(
                f"`import`, {file.stat().st_size / 1e6:.1f} MB of {suffix}",
                f"{ours:.1f} s",
                label,
                f"{ours / timed(read):.0f}",
            )
