"""Stores and tables of fresh operators, made once in the scratch folder."""

import contextlib
import io

import numpy as np
import pandas as pd

from benchmarks.timing import SEED
from pipeline.config.loading import load_experiment
from pipeline.config.mixtures import to_simulate
from pipeline.runtime.home import Home
from pipeline.sampling.held_out import pose_operators
from pipeline.stages.inputs import Lesson
from pipeline.stages.simulation import ensure_store
from pipeline.store.reading import Store
from pipeline.store.views import Views
from pipeline.tables.prompts import Posed

OPERATORS = {"conservation_laws": 400, "multi_operator": 400, "poisson_paper": 400}


def stores_of(config: str) -> list[Store]:
    """One, or for a mixture one for each member."""
    experiment = load_experiment(config, {"simulate.operators": OPERATORS.get(config, 20_000), "simulate.seed": SEED})
    with contextlib.redirect_stderr(io.StringIO()):
        home = Home.resolve(None)
        stores = [ensure_store(part, home.at(config, f"{part.name}.zarr"), None) for part in to_simulate(experiment)]
    return list(Lesson.of(experiment, stores).stores)


def prompts_of(config: str, count: int, demos: int = 5) -> list[Posed]:
    (store,), random, posed = stores_of(config), np.random.default_rng(SEED), list[Posed]()
    views = Views(store.experiment, ["forward"])
    for shard in range(store.layout.shards):
        if operators := store.layout.operators_in(shard)[: count - len(posed)]:
            taken = views.take(
                store.read(shard, views.sources), np.arange(len(operators)), "forward", demos + 1, random
            )
            posed += pose_operators(views, "forward", taken, operators)
    return posed


def arguments_of(posed: Posed) -> tuple[list[dict[str, object]], dict[str, object]]:
    """The demos and the question, as `sample` takes them."""
    *demos, question = (
        {name: tuple(seen) if seen.points.size else float(seen.values[0]) for name, seen in pair.items()}
        for pair in [*posed.demos, posed.question.given]
    )
    return demos, question


def table_of(posed: list[Posed], coordinate: str) -> pd.DataFrame:
    """Of variables that share their points, and scalars."""
    return pd.concat(
        pd.DataFrame(
            {
                "prompt": one.prompt,
                "pair": number,
                coordinate: max((seen.points for seen in pair.values()), key=len)[:, 0],
            }
            | {name: seen.values.squeeze() for name, seen in pair.items()}
        )
        for one in posed
        for number, pair in enumerate([*one.demos, one.question.given])
    ).reset_index(drop=True)
