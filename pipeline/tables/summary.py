"""Predictions as a table with one row per predicted cell."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genicon_models.prediction import Prediction
from genicon_models.predictor import Predictor
from genicon_models.rollouts import Rollout
from genicon_models.spec import ModelSpec
from pipeline.tables.prompts import Posed, as_prompts

QUANTILES = {"q05": 0.05, "q25": 0.25, "q50": 0.5, "q75": 0.75, "q95": 0.95}
CURVE_BAND, CURVE_LEVEL = ("curve_low", "curve_high"), 0.9
# Questions are answered in groups of about this many sampled values, which bounds memory.
VALUES_PER_GROUP = 2**22
MAX_GROUP = 256


def group_size(samples: int, cells: int) -> int:
    return max(1, min(MAX_GROUP, VALUES_PER_GROUP // (samples * cells)))


def cells_in(posed: Posed) -> int:
    return sum(map(len, posed.question.at.values()))


def in_groups(spec: ModelSpec, posed: Sequence[Posed], samples: int) -> list[Sequence[Posed]]:
    # A prediction keeps its samples on the whole grid too, however few points were asked for.
    size = group_size(samples, max(*map(cells_in, posed), *(spec.variables[name].size for name in spec.predicted)))
    return [posed[start : start + size] for start in range(0, len(posed), size)]


def predict(
    predictor: Predictor,
    posed: Sequence[Posed],
    samples: int,
    seed: int,
    noise_free: bool = False,
    check: bool = True,
    rollout: Rollout | None = None,
) -> list[Prediction]:
    return [
        one
        for answers in predictor.answer(as_prompts(posed), samples, seed, noise_free, check, rollout)
        for one in answers
    ]


def by_step(posed: Sequence[Posed], predictions: Sequence[Prediction]) -> list[tuple[int, Posed, Prediction]]:
    """Every step of every question, counted from 1."""
    return [
        (number, one or first, prediction)
        for first, whole in zip(posed, predictions, strict=True)
        for number, (one, prediction) in enumerate(zip_longest(first.steps, whole.steps), start=1)
    ]


def summarise(
    spec: ModelSpec, posed: Sequence[Posed], predictions: Sequence[Prediction], with_steps: bool = False
) -> pa.Table:
    steps = by_step(posed, predictions)
    curves = [(one, name, whole[name]) for _, one, whole in steps for name in whole.at]
    owner = np.repeat(np.arange(len(curves)), [len(curve.mean) for _, _, curve in curves])

    def labels(values: Sequence[object]) -> pa.Array:
        return pa.array(values).take(owner)

    def numbers(parts: Sequence[np.ndarray]) -> pa.Array:
        return pa.array(np.concatenate(parts), pa.float64(), from_pandas=True)

    columns = {
        "prompt": labels([one.prompt for one, _, _ in curves]),
        "pair": labels([one.pair for one, _, _ in curves]),
    }
    if with_steps:
        columns["step"] = labels([number for number, _, whole in steps for _ in whole.at])
    for coordinate in spec.coordinates:
        columns[coordinate] = numbers(
            [
                dict(zip(spec.variables[name].coordinates, curve.at[name].T, strict=True)).get(
                    coordinate, np.full_like(curve.mean, np.nan)
                )
                for _, name, curve in curves
            ]
        )
    columns["variable"] = labels([name for _, name, _ in curves])
    columns["mean"] = numbers([curve.mean for _, _, curve in curves])
    columns["std"] = numbers([curve.std for _, _, curve in curves])
    quantiles = [curve.quantile(list(QUANTILES.values())) for _, _, curve in curves]
    columns |= {column: numbers([rows[index] for rows in quantiles]) for index, column in enumerate(QUANTILES)}
    columns["trusted"] = labels([curve.trusted for _, _, curve in curves])
    columns["reason"] = labels([curve.reason for _, _, curve in curves])
    if truths := [one.truth[name] for one, name, _ in curves if one.truth]:
        columns["truth"] = numbers(truths)
    columns["mode_" if "mode" in spec.coordinates else "mode"] = numbers([curve.mode for _, _, curve in curves])
    bands = [curve.curve_band(CURVE_LEVEL) for _, _, curve in curves]
    columns |= {column: numbers([edges[side] for edges in bands]) for side, column in enumerate(CURVE_BAND)}
    return pa.table(columns)


def inert(table: pa.Table) -> pa.Table:
    """For CSV: text that a spreadsheet would run as a formula gets a leading apostrophe."""
    for index, (field, column) in enumerate(zip(table.schema, table.columns, strict=True)):
        if pa.types.is_string(field.type):
            risky = pc.and_not(
                pc.match_substring_regex(column, r"^[=+\-@\t\r]"), pc.match_substring_regex(column, r"^[+-]?[0-9.]+$")
            )
            table = table.set_column(
                index, field, pc.if_else(risky, pc.binary_join_element_wise("'", column, ""), column)
            )
    return table
