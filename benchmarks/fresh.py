"""Equations that are drawn for one benchmark, and a model's answers to them."""

import tempfile
from collections.abc import Iterator, Sequence

import numpy as np

from genicon_models.prediction import Prediction
from genicon_models.predictor import Predictor
from pipeline.config.experiment import Experiment
from pipeline.stages.simulation import simulate
from pipeline.store.reading import Shard
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import in_groups, predict


def simulated(experiment: Experiment) -> Shard:
    """All of its store, in memory."""
    with tempfile.TemporaryDirectory() as folder:
        store = simulate(experiment, f"{folder}/store.zarr", 1)
        shards = [store.read(shard, experiment.stored) for shard in range(store.layout.shards)]
    return {name: np.concatenate([shard[name] for shard in shards]) for name in shards[0]}


def answered(
    model: Predictor, posed: Sequence[Posed], samples: int, steps: int = 0, check: bool = False
) -> Iterator[Prediction]:
    rollout = model.plan_rollout(steps, samples) if steps else None
    for group in in_groups(model.spec, posed, samples * max(1, steps)):
        yield from predict(model, group, samples, 0, check=check, rollout=rollout)
