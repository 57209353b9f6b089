"""A prompt table's rows, gathered into demos and questions."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float64, Int

from genicon_models.errors import InputError
from genicon_models.limits import MAX_POINTS
from genicon_models.prompts import (
    Pair,
    Prompt,
    Question,
    among,
    as_pair,
    as_points,
    check_demo,
    check_task,
    choose_task,
)
from genicon_models.spec import ModelSpec, Points, Variable
from pipeline.tables.cells import Sheet, plain_name

LABELS = ("prompt", "pair", "role")
Numbers = dict[str, Float64[np.ndarray, " row"]]
# Positions along some coordinates.
Positions = dict[str, Float64[np.ndarray, " position"]]


@dataclass(frozen=True)
class Posed:
    """A question with its labels and its prompt's demos. `truth` is its answer where known, with NaN in its gaps."""

    prompt: str
    pair: str
    demos: Sequence[Pair]
    question: Question
    truth: Mapping[str, Float64[np.ndarray, " point"]] | None = None


def column_names(spec: ModelSpec) -> list[str]:
    return [*LABELS, *spec.coordinates, *spec.variables]


def ignored_columns(sheet: Sheet, spec: ModelSpec) -> list[str]:
    known = {"", *map(plain_name, column_names(spec))}
    return [name for name in sheet.cells.columns if name not in known]


def as_prompts(posed: Sequence[Posed]) -> list[Prompt]:
    """Neighbouring questions of one prompt are asked together, so that its demos are read once."""
    runs = (list(run) for _, run in groupby(posed, key=lambda one: one.prompt))
    return [Prompt(run[0].demos, [one.question for one in run]) for run in runs]


def parse_points(texts: Sequence[str], spec: ModelSpec) -> Positions:
    """The points of `--at t=0:24:0.5` or `--at t=1,2,4`, by coordinate."""
    chosen = {}
    for text in texts:
        coordinate, _, wanted = text.partition("=")
        if coordinate not in spec.coordinates:
            raise InputError(f"--at {text}: name a coordinate of the model, as in --at {spec.coordinates[0]}=0.5.")
        try:
            if ":" in wanted:
                start, stop, step = map(float, wanted.split(":"))
                count = min(math.floor((stop - start) / step + 1e-9) + 1, MAX_POINTS + 1)
                # A step longer than the range is a count, as np.linspace would take.
                count *= count > 1 or start == stop
                points = [float(f"{start + index * step:.14g}") for index in range(count)]
            else:
                points = list(dict.fromkeys(map(float, wanted.split(","))))
        except ValueError, ArithmeticError:
            points = []
        if not 0 < len(points) <= MAX_POINTS:
            raise InputError(
                f"--at {text}: write {coordinate}=FROM:TO:STEP or {coordinate}=1,2,4, up to {MAX_POINTS:,} points."
            )
        chosen[coordinate] = np.array(points)
    return chosen


def pose_questions(sheet: Sheet, spec: ModelSpec, task: str | None = None, at: Positions | None = None) -> list[Posed]:
    """The table's questions, in order of first appearance."""
    check_task(spec, task)
    numbers = _read_numbers(sheet, spec, task)
    filled = np.any([~np.isnan(column) for column in numbers.values()], axis=0)
    prompts, pairs, roles = _read_labels(sheet, filled)
    owners = pd.factorize(pd.factorize(prompts)[0] * len(pairs) + pd.factorize(pairs)[0])[0]
    _check_domains(sheet, spec, numbers)
    numbers |= {name: _without_repeats(sheet, name, spec.variables[name], numbers, owners) for name in spec.variables}

    kept = np.flatnonzero(filled)
    kept = kept[owners[kept].argsort(kind="stable")]
    demos: dict[str, list[tuple[int, Pair]]] = defaultdict(list)
    asked: list[tuple[int, Question]] = []
    for rows in np.split(kept, np.flatnonzero(np.diff(owners[kept])) + 1) if len(kept) else []:
        first, own = rows[0], {name: column[rows] for name, column in numbers.items()}
        try:
            pair = as_pair(spec, _observed(spec, own))
            if _is_demo(spec, pair, set(roles[rows]) - {""}, task):
                demos[prompts[first]].append((first, pair))
            else:
                asked.append((first, _question(spec, pair, own, task, at or {})))
        except InputError as error:
            sheet.fail(first, f"pair '{pairs[first]}': {error}")
    if not asked:
        raise InputError(
            f"{sheet.source} asks no question. Add a pair whose {' or '.join(spec.predicted)} is left empty, "
            "or mark a half-finished one with `question` in a column named role."
        )

    shown = {prompt: [pair for _, pair in found] for prompt, found in demos.items()}
    for prompt, task_name in dict.fromkeys((prompts[first], question.task) for first, question in asked):
        for first, pair in demos[prompt]:
            try:
                check_demo(spec, pair, task_name)
                Prompt(shown[prompt], [])
            except InputError as error:
                sheet.fail(first, f"pair '{pairs[first]}': {error}")
    return [
        Posed(prompts[first] or "1", pairs[first], shown.get(prompts[first], []), question) for first, question in asked
    ]


def _read_numbers(sheet: Sheet, spec: ModelSpec, task: str | None) -> Numbers:
    tasks = [spec.tasks[task]] if task else spec.tasks.values()
    variables = [name for name in spec.variables if all(name in one.variables for one in tasks)]
    coordinates = [coordinate for name in variables for coordinate in spec.variables[name].coordinates]
    if missing := [name for name in ["pair", *coordinates, *variables] if not sheet.has(name)]:
        found = ", ".join(f"{name:.30}" for name in sheet.cells.columns[:20])
        raise InputError(f"{sheet.source} has no column '{missing[0]}'. Add it, or rename one of: {found}.")
    present = sheet.numbers([name for name in [*spec.coordinates, *spec.variables] if sheet.has(name)])
    return dict.fromkeys([*spec.coordinates, *spec.variables], np.full(len(sheet.cells), np.nan)) | present


def _read_labels(sheet: Sheet, filled: Bool[np.ndarray, " row"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    prompts, pairs, roles = map(sheet.labels, LABELS)
    roles = roles.str.lower()
    sheet.refuse(filled & (pairs == ""), "the pair is not named. Repeat its name on each of its rows.")
    if (prompts != "").any():
        sheet.refuse(filled & (prompts == ""), "the prompt is not named. Repeat its name on each of its rows.")
    sheet.refuse(filled & ~roles.isin(["", "demo", "question"]), "the role must be demo, question or empty.")
    return prompts.to_numpy(object), pairs.to_numpy(object), roles.to_numpy(object)


def _check_domains(sheet: Sheet, spec: ModelSpec, numbers: Numbers) -> None:
    for coordinate in spec.coordinates:
        positions = numbers[coordinate]
        axes = {name: axis for name, one in spec.variables.items() for axis in one.axes if axis.name == coordinate}
        nowhere = ~np.isnan(positions) & ~np.any([axis.holds(positions) for axis in axes.values()], axis=0)
        for name, axis in axes.items():
            seen = ~np.isnan(numbers[name])
            sheet.refuse(seen & np.isnan(positions), f"{name} is given, but not its {coordinate}. Fill that in.")
            for row in np.flatnonzero(nowhere | (seen & ~axis.holds(positions)))[:1]:
                sheet.fail(row, axis.outside(positions[row]))


def _without_repeats(
    sheet: Sheet, name: str, variable: Variable, numbers: Numbers, owners: Int[np.ndarray, " row"]
) -> Float64[np.ndarray, " row"]:
    """The variable's column, with each reading on only one row. Two values for one point are refused."""
    places = {"pair": owners, **{coordinate: numbers[coordinate] for coordinate in variable.coordinates}}
    readings = pd.DataFrame({**places, name: numbers[name]}).dropna().drop_duplicates()
    for row in readings.index[readings.duplicated(list(places))][:1]:
        where = f" at this {' and '.join(variable.coordinates)}" if variable.axes else ""
        sheet.fail(row, f"this pair already has another value of {name}{where}. Keep one, or name a new pair.")
    return readings[name].reindex(range(len(owners))).to_numpy()


def _observed(spec: ModelSpec, own: Numbers) -> dict[str, object]:
    observed: dict[str, object] = {}
    for name, variable in spec.variables.items():
        if (seen := ~np.isnan(own[name])).any():
            points = np.transpose([own[coordinate][seen] for coordinate in variable.coordinates])
            observed[name] = (points, own[name][seen]) if variable.axes else own[name][seen][0]
    return observed


def _is_demo(spec: ModelSpec, pair: Pair, roles: set[str], task: str | None) -> bool:
    if len(roles) > 1:
        raise InputError("it is marked both demo and question. Give it one role.")
    tasks = [spec.tasks[task]] if task else spec.tasks.values()
    return roles == {"demo"} if roles else any(all(name in pair for name in one.variables) for one in tasks)


def _question(spec: ModelSpec, given: Pair, own: Numbers, task: str | None, at: Positions) -> Question:
    task, wanted = choose_task(spec, given, task), {}
    for name in spec.tasks[task].qoi:
        variable = spec.variables[name]
        if at.keys() & variable.coordinates:
            points = as_points(spec, name, {axis.name: axis.grid for axis in variable.axes} | at)
        else:
            points = _own_points(variable, own)
            if name in given:
                points = points[~among(points, given[name].points)]
            elif not len(points):
                points = variable.grid
        if len(points):
            wanted[name] = as_points(spec, name, points)
    if not wanted:
        raise InputError("it is marked as a question, but has no empty cell to predict. Add rows, or use --at.")
    return Question(given, task, wanted)


def _own_points(variable: Variable, own: Numbers) -> Points:
    """The distinct points of a pair's rows that lie in the variable's domain, in order of first appearance."""
    if not variable.axes:
        return variable.grid
    inside = np.all([axis.holds(own[axis.name]) for axis in variable.axes], axis=0)
    distinct = dict.fromkeys(zip(*(own[name][inside].tolist() for name in variable.coordinates), strict=True))
    return np.reshape(list(distinct), (-1, len(variable.axes)))
