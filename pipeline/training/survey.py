"""What is measured of the data before a network is built."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from genicon_models.components import Components
from genicon_models.errors import InputError
from genicon_models.spec import Variable
from pipeline.store.reading import Store
from pipeline.store.streaming import member_count
from pipeline.store.views import Views

FUNCTIONS_FOR_BASIS = 8192


def survey(
    stores: Sequence[Store], views: Sequence[Views], variables: Mapping[str, Variable] | None = None
) -> dict[str, Components]:
    """Each variable's principal components, from training operators in the first few shards."""
    random = np.random.default_rng(0)
    taken = []
    for store, view in zip(stores, views, strict=True):
        if view.variables != views[0].variables:
            raise InputError(f"{store.location} has other grids than {stores[0].location}. Train on one of them.")
        shards = range(min(1 if store.member else 8, max(1, store.layout.shards - 1)))
        for shard in shards:
            if not len(rows := store.layout.rows_in(shard, "train")):
                continue
            rows = np.resize(rows, FUNCTIONS_FOR_BASIS // (len(shards) * member_count(stores)))
            taken.append(view.on_grids(view.take(store.read(shard, view.sources), rows, view.task_names[0], 1, random)))
    return {
        name: Components.of(variable, torch.from_numpy(np.concatenate([pairs[name][:, 0] for pairs in taken])))
        for name, variable in (variables or views[0].variables).items()
    }
