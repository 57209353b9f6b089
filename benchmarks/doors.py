"""Seconds for the same prompts through the command, the MLflow model and the Python API; and for held-out reports.

The command starts Python, and writes all its files and the report. The other two are timed with the model loaded,
and give the mean, the spread, quantiles and the trust check.
"""

from functools import partial

import mlflow

from benchmarks.inputs import arguments_of, prompts_of, stores_of, table_of
from benchmarks.timing import command_seconds, show, timed
from genicon_models import load
from genicon_models.predictor import Predictor
from pipeline.registry.client import open_client
from pipeline.registry.registration import register
from pipeline.registry.tracking import tracked
from pipeline.runtime.home import Home
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import QUANTILES

# Each model's config, its steps of rollout, and the prompts of a tiny and a large job.
CASES = {"ode_forward": ("ode", 0, (1, 2000)), "conservation_laws": ("conservation_laws", 10, (1, 8))}


def served(model: Predictor, name: str) -> mlflow.pyfunc.PyFuncModel:
    home = Home.resolve(None)
    with tracked(open_client(home), home, name, name, {}) as run:
        version = register(run, home, model.model, {**model.card, "name": name, "recipe": name}, "", 0.0).version
    return mlflow.pyfunc.load_model(f"models:/{name}/{version}")


def ask(model: Predictor, posed: list[Posed], steps: int) -> None:
    prompts = map(arguments_of, posed)
    for answer in (
        [step for each in prompts for step in model.rollout(*each, steps)] if steps else model.sample_many(prompts)
    ):
        _ = answer.mean, answer.std, answer.quantile(list(QUANTILES.values())), answer.trusted


def main() -> None:
    for name, (config, steps, sizes) in CASES.items():
        model, command = load(f"pretrained:{name}"), f"genicon batch-sample --model pretrained:{name}"
        flavour = served(model, f"timed_{name}")
        for prompts in sizes:
            table = table_of(posed := prompts_of(config, prompts), model.spec.coordinates[0])
            table.to_csv("prompts.csv", index=False)
            repeats = 3 if prompts == 1 else 1
            seconds = [
                command_seconds(f"{command} --prompts prompts.csv" + f" --rollout {steps}" * bool(steps)),
                timed(partial(flavour.predict, table, params={"rollout": steps}), repeats),
                timed(partial(ask, model, posed, steps), repeats),
            ]
            show(f"`{name}`" + f", {steps} steps" * bool(steps), f"{prompts:,}", *(f"{each:.3g}" for each in seconds))
    for operators in (5, 1000):
        line = f"genicon batch-sample --model pretrained:poisson_noisy --data {stores_of('poisson_noisy')[0].location}"
        show(
            "`poisson_noisy`, scored",
            f"{operators:,}",
            f"{command_seconds(f'{line} --operators {operators}'):.3g}",
            "",
            "",
        )
