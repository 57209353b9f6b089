"""What is measured of the data before training, and the model that starts from it."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from genicon_models.components import Components
from genicon_models.errors import InputError
from genicon_models.learning.linear_start import start_linear
from genicon_models.learning.plan import Plan
from genicon_models.model import OperatorModel
from genicon_models.networks.building import untrained_model
from genicon_models.networks.least_squares import LeastSquaresModel
from genicon_models.spec import Variable
from pipeline.store.reading import Store
from pipeline.store.streaming import member_count
from pipeline.store.views import Views

FUNCTIONS_FOR_BASIS = 8192
# With fewer, a linear fit would mostly be of chance.
FEWEST_OPERATORS_TO_FIT = 200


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


def first_model(
    store: Store, view: Views, components: Mapping[str, Components], plan: Plan, on_gpus: bool
) -> OperatorModel:
    model = untrained_model(view.variables, view.tasks, plan.architecture, components, plan.seed)
    rows, shape = store.layout.rows_in(0, "train"), plan.architecture
    # Exact equations are found sooner from a random start.
    suits = shape.max_demos and not shape.exact_demos and len(rows) >= FEWEST_OPERATORS_TO_FIT
    if isinstance(model, LeastSquaresModel) and suits and plan.is_brief(on_gpus):
        random = np.random.default_rng(plan.seed)
        pairs = view.take(store.read(0, view.sources), rows[:2048], view.task_names[0], shape.max_demos + 1, random)
        start_linear(model, view.on_grids(pairs))
    return model
