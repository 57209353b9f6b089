"""Observables as a table, with a row for each question and expression."""

from collections.abc import Sequence

import pyarrow as pa

from genicon_models.errors import blaming
from genicon_models.observables import check_observable, is_about, observe
from genicon_models.prediction import Prediction
from genicon_models.spec import ModelSpec
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import QUANTILES, by_step

FIGURES = ["probability", "mean", "std", *QUANTILES, "monte_carlo_error"]
SCHEMA = pa.schema(
    dict.fromkeys(["prompt", "pair", "expression"], pa.string())
    | dict.fromkeys(FIGURES, pa.float64())
    | {"hits": pa.int64(), "chance": pa.string(), "trusted": pa.bool_()}
)


def choose_observables(
    texts: Sequence[str], usual: Sequence[str], spec: ModelSpec, task_names: Sequence[str]
) -> list[str]:
    """The user's, checked, and those of the config's `usual` ones that fit; or else each QoI's extremes."""
    tasks = [spec.tasks[name] for name in task_names]
    chosen = [*texts, *(text for text in usual if any(is_about(text, task, spec.variables) for task in tasks))]
    for text in chosen:
        with blaming("--exceed" if text in texts else "report.observables"):
            check_observable(text, spec.variables, tasks, spec.architecture.generative or text not in texts)
    extremes = [
        text
        for task in tasks
        for name in task.qoi
        for text in ([f"min({name})", f"max({name})"] if spec.variables[name].axes else [name])
    ]
    return list(dict.fromkeys(chosen or extremes))


def tabulate(
    spec: ModelSpec,
    texts: Sequence[str],
    posed: Sequence[Posed],
    predictions: Sequence[Prediction],
    with_steps: bool = False,
) -> pa.Table:
    """A question has no row for an expression about what another task predicts."""
    rows = []
    for step, one, prediction in by_step(posed, predictions):
        for text in texts:
            if is_about(text, spec.tasks[one.question.task], spec.variables):
                found = observe(text, prediction.solutions)
                quantiles = found.quantile(list(QUANTILES.values()))
                figures = [found.probability, found.mean, found.std, *quantiles, found.monte_carlo_error]
                rows.append([one.prompt, one.pair, text, *figures, found.hits, found.chance, prediction.trusted, step])
    columns = [pa.array([row[at] for row in rows], field.type, from_pandas=True) for at, field in enumerate(SCHEMA)]
    table = pa.table(columns, schema=SCHEMA)
    return table.add_column(2, "step", pa.array([row[-1] for row in rows], pa.int64())) if with_steps else table
