"""Single numbers of a predicted function, such as max(u), and the chance of passing a limit."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from genicon_models.errors import InputError, blaming
from genicon_models.prediction import Prediction
from genicon_models.prompts import Pair, among
from genicon_models.spec import ModelSpec
from pipeline.config.expressions import CALCULUS, Call, functions_in, is_condition, names_in, parse, walk
from pipeline.config.scope import Scope
from pipeline.equations.evaluation import evaluate
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import QUANTILES

SCHEMA = pa.schema(
    dict.fromkeys(["prompt", "pair", "expression"], pa.string())
    | dict.fromkeys(["probability", "mean", "std", *QUANTILES, "monte_carlo_error"], pa.float64())
)


def choose_observables(texts: Sequence[str], spec: ModelSpec, predicted: Sequence[str]) -> list[str]:
    """The user's expressions, checked; or else the extremes of each predicted variable."""
    scope = Scope(spec.coordinates)
    for name in predicted:
        scope.define(name, name, spec.variables[name].coordinates)
    for text in texts:
        key = f"--exceed '{text}'"
        if any(re.search(rf"\b{name}\s*\(", text) for name in predicted):
            raise InputError(f"{key}: for the value at one point, choose it with --at, and ask about its max().")
        with blaming(key):
            tree = parse(text)
        if calculus := sorted(functions_in(tree) & CALCULUS.keys()):
            raise InputError(
                f"{key}: {calculus[0]}() needs a whole grid. Use max, min or mean, and --at to choose points."
            )
        if scope.check(key, text) or not set(names_in(tree)) & set(predicted):
            raise InputError(f"{key}: write one number of a predicted variable, as in 'max({predicted[0]}) > 1'.")
        if is_condition(tree) and not spec.architecture.generative:
            raise InputError(f"{key}: a deterministic model gives no probabilities. Train with --model genicon.")
    extremes = {name: [f"min({name})", f"max({name})"] if scope.names[name] else [name] for name in predicted}
    return list(texts) or [text for found in extremes.values() for text in found]


def observe(
    spec: ModelSpec, texts: Sequence[str], posed: Sequence[Posed], predictions: Sequence[Prediction]
) -> pa.Table:
    rows = [
        {"prompt": one.prompt, "pair": one.pair, "expression": text, **figures}
        for one, prediction in zip(posed, predictions, strict=True)
        for text in texts
        if (figures := _figures(spec, text, one.question.given, prediction))
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def _figures(spec: ModelSpec, text: str, given: Pair, prediction: Prediction) -> dict[str, Any]:
    """Nothing, where the expression is about a variable that this question did not ask for."""
    tree, count = parse(text), len(prediction.samples)
    used = [name for name in names_in(tree) if name in spec.variables]
    if not set(used) <= set(prediction.at):
        return {}
    values = {}
    for name in used:
        # A half-finished run may have passed the limit already.
        points, samples = prediction.at[name], prediction[name].samples
        if name in given:
            measured = ~among(given[name].points, points)
            points = np.concatenate([points, given[name].points[measured]])
            samples = np.hstack([samples, np.tile(given[name].values[measured], (count, 1))])
        order = np.lexsort((np.zeros(len(points)), *points.T))
        values[name] = samples[None, :, order]
        values |= dict(zip(spec.variables[name].coordinates, points[order].T[:, None, None], strict=True))
    try:
        drawn = evaluate(tree, values).ravel()
    except ValueError:
        raise InputError(f"--exceed '{text}': its variables are predicted at different points. Use --at.") from None
    # A comparison with NaN is false, which would pass for "within the limit".
    compared = [side for part in walk(tree) if isinstance(part, Call) and is_condition(part) for side in part.arguments]
    if np.isnan(drawn).any() or any(np.isnan(evaluate(side, values)).any() for side in compared):
        raise InputError(f"--exceed '{text}' is undefined for some samples. Keep logs and roots to positive values.")
    figures: dict[str, Any] = {}
    if isinstance(tree, Call) and is_condition(tree):
        # Smoothed, so that an event that no sample shows is not claimed to be impossible.
        smoothed = (drawn.sum() + 1) / (count + 2)
        figures = {"probability": drawn.mean(), "monte_carlo_error": np.sqrt(smoothed * (1 - smoothed) / count)}
        # The distribution shown is that of the quantity compared with the limit.
        sides = [side for side in tree.arguments if names_in(side) and not is_condition(side)]
        if len(sides) != 1:
            return figures
        drawn = evaluate(sides[0], values).ravel()
    if count == 1:
        return figures | {"mean": drawn[0]}
    quantiles = Prediction(drawn[:, None], {}).quantile(list(QUANTILES.values()))[:, 0]
    spread = {"mean": drawn.mean(), "std": drawn.std(), "monte_carlo_error": drawn.std() / np.sqrt(count)}
    return spread | dict(zip(QUANTILES, quantiles, strict=True)) | figures
