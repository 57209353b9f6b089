"""A prompt table's rows, gathered into demos and questions."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
from jaxtyping import Float64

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
from pipeline.tables.rows import LABELS, Numbers, Rows, gather_rows, observed

Found = tuple[Rows, Pair]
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
    later_truths: Sequence[Mapping[str, Float64[np.ndarray, " point"]]] = ()  # of a rollout
    member: str = ""  # of a mixture

    @property
    def steps(self) -> list["Posed"]:
        """Those whose truth is known, each as a question of its own."""
        return [self, *(replace(self, truth=truth, later_truths=()) for truth in self.later_truths)]


def column_names(spec: ModelSpec) -> list[str]:
    return [*LABELS, *spec.coordinates, *spec.variables]


def ignored_columns(sheet: Sheet, spec: ModelSpec) -> list[str]:
    known = {"", *map(plain_name, column_names(spec))}
    return [name for name in sheet.cells.columns if plain_name(name) not in known]


def as_prompts(posed: Sequence[Posed]) -> list[Prompt]:
    """Neighbouring questions with the same demos are asked together, so that those are read once."""
    runs = (list(run) for _, run in groupby(posed, key=lambda one: (one.prompt, *map(id, one.demos))))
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
    demos, others = _sort_pairs(sheet, spec, task)
    if not others:
        raise InputError(
            f"{sheet.source} asks no question. Add a pair whose {' or '.join(spec.predicted)} is left empty, mark a "
            "half-finished one with `question` in a column named role, or score the model with --leave-one-out."
        )
    posed, shown = [], {prompt: [pair for _, pair in found] for prompt, found in demos.items()}
    for rows, pair in others:
        with rows.blamed():
            question = _question(spec, pair, rows.numbers, task, at or {})
        posed.append(Posed(rows.prompt, rows.pair, shown.get(rows.prompt, []), question))
    for prompt, task_name in dict.fromkeys((one.prompt, one.question.task) for one in posed):
        _check_demos(spec, demos[prompt], task_name)
    return posed


def pose_left_out(sheet: Sheet, spec: ModelSpec, task: str | None = None) -> list[Posed]:
    """Each demo as a question to the others of its prompt, with its own readings as the truth."""
    demos, posed = _sort_pairs(sheet, spec, task)[0], []
    wanted = spec.tasks[task := task or next(iter(spec.tasks))]
    for found in demos.values():
        _check_demos(spec, found, task)
        for rows, pair in found if len(found) > 1 else ():
            given, at = (
                {name: pair[name] for name in wanted.condition},
                {name: pair[name].points for name in wanted.qoi},
            )
            others, truth = [other for _, other in found if other is not pair], {name: pair[name].values for name in at}
            posed.append(Posed(rows.prompt, rows.pair, others, Question(given, task, at), truth))
    if not posed:
        raise InputError(f"{sheet.source}: --leave-one-out needs a prompt with two or more complete pairs.")
    return posed


def _sort_pairs(sheet: Sheet, spec: ModelSpec, task: str | None) -> tuple[dict[str, list[Found]], list[Found]]:
    """Each prompt's demos, and all other pairs."""
    check_task(spec, task)
    tasks = [spec.tasks[task]] if task else spec.tasks.values()
    needed = [name for name in spec.variables if all(name in one.variables for one in tasks)]
    demos, others = defaultdict[str, list[Found]](list), list[Found]()
    for rows in gather_rows(sheet, spec.variables, needed):
        with rows.blamed():
            pair = as_pair(spec, observed(spec.variables, rows.numbers))
            if _is_demo(spec, pair, rows.roles, task):
                demos[rows.prompt].append((rows, pair))
                Prompt([pair] * len(demos[rows.prompt]), [])  # too many are refused at once
            else:
                others.append((rows, pair))
    return demos, others


def _check_demos(spec: ModelSpec, demos: Sequence[Found], task: str) -> None:
    for rows, pair in demos:
        with rows.blamed():
            check_demo(spec, pair, task)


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
