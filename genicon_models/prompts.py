"""Prompts as users give them, checked against a model and put in one form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float64

from genicon_models.errors import InputError, suggest
from genicon_models.limits import MAX_DEMOS, MAX_POINTS
from genicon_models.spec import ModelSpec

Points = Float64[np.ndarray, " point"]


class Reading(NamedTuple):
    """What was seen of one variable, in order of position. A scalar is one value at the point 0."""

    points: Points
    values: Float64[np.ndarray, " point"]


Pair = dict[str, Reading]


@dataclass(frozen=True)
class Question:
    given: Pair
    task: str
    at: dict[str, Points]


@dataclass(frozen=True)
class Prompt:
    demos: Sequence[Pair]
    questions: Sequence[Question]

    def __post_init__(self) -> None:
        if len(self.demos) > MAX_DEMOS:
            raise InputError(f"a prompt may have {MAX_DEMOS} demos, not {len(self.demos):,}. Leave some out.")


def as_points(spec: ModelSpec, name: str, given: Any) -> Points:
    """Coordinates of the variable `name`, checked against its domain."""
    variable = spec.variables[name]
    if variable.coordinate is None:
        return np.zeros(1)
    points = np.atleast_1d(_numbers(name, given))
    if points.ndim != 1 or len(points) > MAX_POINTS:
        raise InputError(f"{name}: give a flat list of at most {MAX_POINTS:,} points, not shape {points.shape}.")
    if len(outside := points[~variable.holds(points)]):
        raise InputError(f"{name}: {variable.outside(outside[0])}")
    return points


def as_pair(spec: ModelSpec, given: Mapping[str, Any]) -> Pair:
    """From {name: (points, values), or a scalar}. A value of NaN was not observed."""
    pair = {}
    for name, observed in given.items():
        if name not in spec.variables:
            raise InputError(f"the model has no variable '{name}'. {suggest(name, spec.variables)}")
        if spec.variables[name].coordinate is None:
            observed = (0, observed)
        if not isinstance(observed, tuple | list) or len(observed) != 2:
            raise InputError(f"{name} is a function: give it as (points, values).")
        points, values = as_points(spec, name, observed[0]), np.atleast_1d(_numbers(name, observed[1]))
        if values.shape != points.shape:
            raise InputError(f"{name}: expected values of shape {points.shape}, received {values.shape}.")
        if np.isinf(values).any():
            raise InputError(f"{name} has an infinite value. Use NaN for one that was not observed.")
        seen = np.flatnonzero(~np.isnan(values))
        if len(seen):
            order = seen[np.lexsort((values[seen], points[seen]))]
            pair[name] = Reading(points[order], values[order])
    return pair


def choose_task(spec: ModelSpec, given: Pair, wanted: str | None) -> str:
    """The task that a question poses: the one whose condition it gives and whose QoI it leaves open."""
    check_task(spec, wanted)
    tasks = {wanted: spec.tasks[wanted]} if wanted else spec.tasks
    possible = [name for name, task in tasks.items() if all(part in given for part in task.condition)]
    if not possible:
        needs = " or ".join(", ".join(task.condition) for task in tasks.values())
        raise InputError(f"a question needs values of {needs}; this one has {', '.join(given) or 'none'}.")
    left_open = [name for name in possible if not any(part in given for part in tasks[name].qoi)] or possible
    if len(left_open) > 1:
        raise InputError(f"the question fits the tasks {' and '.join(left_open)}. Name the task.")
    return left_open[0]


def check_task(spec: ModelSpec, wanted: str | None) -> None:
    if wanted is not None and wanted not in spec.tasks:
        raise InputError(f"the model has no task '{wanted}'. {suggest(wanted, spec.tasks)}")


def check_demo(spec: ModelSpec, demo: Pair, task: str) -> None:
    """Models train on demos with some reading of every variable, so one without would mislead them."""
    if missing := [name for name in spec.tasks[task].variables if name not in demo]:
        raise InputError(f"a demo has no value of {missing[0]}. Fill it in, or leave this demo out.")


def _numbers(name: str, given: Any) -> Float64[np.ndarray, "..."]:
    try:
        return np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name}: expected numbers, received {given!r:.60}.") from None
