import os
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import torch.distributed as dist

from benchmarks.jobs import job_of
from genicon_models.predictor import Predictor
from pipeline.config.experiment import Training
from pipeline.config.loading import load_experiment
from pipeline.stages.inputs import Lesson
from pipeline.store.mixtures import views_of
from pipeline.training.loop import Rank

ROOT = Path(__file__).parent.parent
RIG = ROOT / "tests" / "rig.yaml"


def reference_file(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is outside data, which is not part of the project")
    return path


def make_job(store, **settings):
    """Of one store, or of a mixture's list."""
    return job_of(store if isinstance(store, list) else [store], Training(**settings))


def episodes_of(job):
    rank = Rank(job, torch.device("cpu"))
    return rank.model, rank.team.episodes


@contextmanager
def process_group(folder, rank=0, world=1, backend="gloo"):
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    dist.init_process_group(backend, init_method=Path(folder, "meeting").as_uri(), rank=rank, world_size=world)
    try:
        yield
    finally:
        dist.destroy_process_group()


def train_here(store, save_to=None, **settings):
    rank = Rank(make_job(store, **settings), torch.device("cpu"))
    rank.train(lambda tick: None, lambda: None)
    if save_to:
        save_to.mkdir(parents=True)
        for name, content in rank.save().items():
            (save_to / name).write_bytes(content)
    return Predictor(rank.model, {})


def stored_pairs(store, task, count, row=0, seed=0):
    """Pairs of one operator, in the form that the Python API takes."""
    views, random = views_of(store, [task]), np.random.default_rng(seed)
    taken = views.on_grids(views.take(store.read(0, views.sources), np.array([row]), task, count, random))
    return [
        {
            name: (variable.grid.squeeze(), taken[name][0, pair].astype(float))
            if variable.axes
            else float(taken[name][0, pair, 0])
            for name, variable in views.variables.items()
        }
        for pair in range(count)
    ]


def as_mixture(poisson_store):
    """The store of `poisson`, as both of its members in the shipped mixture."""
    members = load_experiment("multi_operator").settings()["equation"]["members"]
    own = {name: member for name, member in members.items() if name.startswith("poisson")}
    return Lesson.of(load_experiment("multi_operator", {"equation.members": own}), [poisson_store]).stores


def flat(tensors):
    return torch.cat([tensor.detach().flatten() for tensor in tensors])


def poisson_table(store, prompts=("bar7",), demos=3, questions=1):
    frames = [
        pd.DataFrame(
            {
                "prompt": prompt,
                "pair": index + 1,
                "x": pair["k"][0],
                "k": pair["k"][1],
                "u": pair["u"][1] if index < demos else np.nan,
            }
        )[::10]
        for row, prompt in enumerate(prompts)
        for index, pair in enumerate(stored_pairs(store, "forward", demos + questions, row))
    ]
    return pd.concat(frames, ignore_index=True).round(5)
