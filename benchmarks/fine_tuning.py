"""How much data a new equation needs, from a shipped model and from nothing.

    python -m benchmarks.fine_tuning [--sizes N ...] [--seed S]

The new equation is that of `thermal` with a heater whose power falls as it warms, in a rig that is better insulated
than any which the shipped model saw. Each training has the default budget for imported data of its size.
"""

import argparse
import tempfile
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from benchmarks.trust import fresh_prompts
from genicon_models import load
from genicon_models.folder import pack_model
from genicon_models.networks.building import untrained_model
from genicon_models.predictor import Predictor
from pipeline.config.experiment import Training
from pipeline.config.loading import load_experiment
from pipeline.sampling.findings import score
from pipeline.stages.fine_tuning import adapted
from pipeline.stages.importing import Request, import_data
from pipeline.stages.simulation import simulate
from pipeline.store.reading import Store
from pipeline.store.views import Views
from pipeline.tables.summary import predict
from pipeline.training.crew import Workers
from pipeline.training.job import Job
from pipeline.training.loop import Rank
from pipeline.training.plan import make_plan
from pipeline.training.survey import survey

BASE = "pretrained:thermal"
NEW: dict[str, Any] = {
    "equation.rates.body": "(efficiency*resistance*heating*exp(-(body - 20)/60) - (body - ambient))/time_constant",
    "operator.resistance": "log_uniform(1, 4)",
    "operator.sensor_lag": "log_uniform(2, 8)",
}
PAIRS = 10


def measured(operators: int, seed: int, folder: str) -> Store:
    """As a user's own data would arrive: arrays in a file."""
    sizes = {"simulate": {"operators": operators, "pairs": PAIRS, "seed": seed}}
    simulated = simulate(load_experiment("thermal", NEW | sizes), f"{folder}/simulated", workers=1)
    views = Views(load_experiment("thermal"), ["forward"])
    shards = [simulated.read(shard, views.sources) for shard in range(simulated.layout.shards)]
    arrays: dict[str, Any] = {name: np.concatenate([shard[name] for shard in shards]) for name in views.sources}
    np.savez(file := f"{folder}/rigs.npz", t=simulated.experiment.grid["t"].values, **arrays)
    return import_data(Request(files=[file], name="rigs", like=views), f"{folder}/imported")


def trained(store: Store, settings: Training, start: Predictor | None) -> tuple[Predictor, int]:
    views = [Views(store.experiment, ["forward"])]
    components = survey([store], views, start and start.spec.variables)
    plan = make_plan(
        settings, Workers(count=1, threads=1, on_gpus=False), views, components, start and start.spec.architecture
    )
    if start:
        model = adapted(start.model, components)
    else:
        model = untrained_model(views[0].variables, views[0].tasks, plan.architecture, components, plan.seed)
    rank = Rank(Job(plan=plan, stores=[store], views=views, untrained=pack_model(model, {})), torch.device("cpu"))
    rank.train(lambda tick: None, lambda: None)
    return Predictor(rank.model, {}), rank.tick.step


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[34, 100, 300, 1000])
    parser.add_argument("--seed", type=int, default=606)
    arguments = parser.parse_args()
    posed = fresh_prompts(load(BASE), 500, arguments.seed + 1, NEW)

    def report(label: str, model: Predictor, steps: int = 0) -> None:
        answers = zip(posed, predict(model, posed, 128, 0, check=False), strict=True)
        figures = reduce(add, (score(*each)["temperature"] for each in answers)).figures()
        print(
            f"{label:34}{steps:6} steps  CRPS {figures['crps']:.3f}  90% band {figures['coverage_90']:.1%}", flush=True
        )

    report("the shipped model as it is", load(BASE))
    # From nothing, the network is the shipped model's.
    same_network = Training(network="least_squares", depth=2, demos=8)
    for size in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            dist.init_process_group("gloo", init_method=Path(folder, "meeting").as_uri(), rank=0, world_size=1)
            store = measured(size, arguments.seed, folder)
            report(f"{size} operators, fine-tuned", *trained(store, Training(), load(BASE)))
            report(f"{size} operators, from nothing", *trained(store, same_network, None))
            dist.destroy_process_group()


if __name__ == "__main__":
    main()
