"""Prompts as users give them, checked against a model and put in one form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float64

from genicon_models.errors import InputError, suggest
from genicon_models.limits import MAX_DEMOS, MAX_POINTS
from genicon_models.spec import ModelSpec, Points, lattice


class Reading(NamedTuple):
    """What was seen of one variable, in order of position."""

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
    """Points of the variable `name`, checked against its domain.

    With two coordinates they are the rows of an array or a list, or a lattice written {"x": xs, "y": ys}.
    """
    variable = spec.variables[name]
    if not variable.axes:
        return variable.grid
    if isinstance(given, Mapping):
        if lacking := [coordinate for coordinate in variable.coordinates if coordinate not in given]:
            raise InputError(f"{name}: give the positions along {lacking[0]} too.")
        axes = [_numbers(name, given[coordinate]).ravel() for coordinate in variable.coordinates]
        if np.prod([len(axis) for axis in axes]) > MAX_POINTS:
            raise InputError(f"{name}: that lattice has over {MAX_POINTS:,} points. Use a coarser one.")
        given = lattice(axes)
    points = numbers = _numbers(name, given)
    if len(variable.axes) == 1 and numbers.ndim < 2:
        points = numbers.reshape(-1, 1)
    if points.ndim != 2 or points.shape[1] != len(variable.axes) or len(points) > MAX_POINTS:
        form = "a flat list of" if len(variable.axes) == 1 else f"rows of ({', '.join(variable.coordinates)}), for"
        raise InputError(f"{name}: give {form} at most {MAX_POINTS:,} points, not shape {numbers.shape}.")
    for axis, positions in zip(variable.axes, points.T, strict=True):
        if len(outside := positions[~axis.holds(positions)]):
            raise InputError(f"{name}: {axis.outside(outside[0])}")
    return points


def as_pair(spec: ModelSpec, given: Mapping[str, Any]) -> Pair:
    """From {name: (points, values), or a number}. A value of NaN was not observed."""
    pair = {}
    for name, observed in given.items():
        if name not in spec.variables:
            raise InputError(f"the model has no variable '{name}'. {suggest(name, spec.variables)}")
        if not (coordinates := spec.variables[name].coordinates):
            observed = (None, observed)
        elif isinstance(observed, Real):
            observed = (grid := spec.variables[name].grid, np.full(len(grid), observed))
        if not isinstance(observed, tuple | list) or len(observed) != 2 or _is_two_values(observed):
            raise InputError(f"{name} is a function: give it as (points, values).")
        where, values = observed[0], np.atleast_1d(_numbers(name, observed[1]))
        points = as_points(spec, name, where)
        shape = tuple(np.size(where[along]) for along in coordinates) if isinstance(where, Mapping) else (len(points),)
        if values.shape != shape:
            raise InputError(f"{name}: expected values of shape {shape}, received {values.shape}.")
        if np.isinf(values := values.ravel()).any():
            raise InputError(f"{name} has an infinite value. Use NaN for one that was not observed.")
        seen = np.flatnonzero(~np.isnan(values))
        if len(seen):
            order = seen[np.lexsort((values[seen], *points[seen].T[::-1]))]
            pair[name] = Reading(points[order], values[order])
    return pair


def point_keys(points: Points) -> list[tuple[float, ...]]:
    return list(map(tuple, points.tolist()))


def among(points: Points, others: Float64[np.ndarray, "other axis"]) -> Bool[np.ndarray, " _"]:
    known = set(point_keys(others))
    return np.array([point in known for point in point_keys(points)], bool)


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


def _is_two_values(given: Sequence[Any]) -> bool:
    return isinstance(given, list) and all(isinstance(part, Real) for part in given)


def _numbers(name: str, given: Any) -> Float64[np.ndarray, "..."]:
    try:
        seen = np.ma.filled(given.astype(float), np.nan) if isinstance(given, np.ma.MaskedArray) else given
        return np.array(seen, dtype=np.float64, order="C")
    except TypeError, ValueError:
        raise InputError(f"{name}: expected numbers, received {given!r:.60}.") from None
