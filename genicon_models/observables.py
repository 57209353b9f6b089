"""Single numbers of a solution, such as max(u), and the chance that one passes a limit."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Bool, Float64

from genicon_models.errors import InputError, blaming
from genicon_models.expressions.evaluation import evaluate
from genicon_models.expressions.lattices import Lattice, positions_asked
from genicon_models.expressions.parsing import Call, Node, functions_in, is_condition, names_in, parse, walk
from genicon_models.expressions.scope import Scope
from genicon_models.prompts import point_keys
from genicon_models.quantiles import quantiles
from genicon_models.solution import Solution
from genicon_models.spec import Axis, Task, Variable, coordinates_of


@dataclass(frozen=True)
class Observable:
    """The distribution of an expression. For a comparison, `values` are those of the side that varies, if one does."""

    expression: str
    values: Float64[np.ndarray, " sample"] | None
    passed: Bool[np.ndarray, " sample"] | None

    @property
    def hits(self) -> int | None:
        return None if self.passed is None else int(self.passed.sum())

    @property
    def probability(self) -> float | None:
        """The share of hits. With none it is 3/N, the bound that holds with 95% confidence, and never zero."""
        return None if self.passed is None else min(1.0, (self.hits or 3) / len(self.passed))

    @property
    def chance(self) -> str | None:
        """The probability in words."""
        if self.passed is None:
            return None
        count = len(self.passed)
        if self.hits in (0, count):
            return f"above 1 - 3/{count}" if self.hits else f"below 3/{count}"
        return f"{100 * (self.probability or 0):.3g}% ± {100 * self.monte_carlo_error:.2g}%"

    @property
    def mean(self) -> float:
        return math.nan if self.values is None else float(self.values.mean())

    @property
    def std(self) -> float:
        return math.nan if self.values is None or len(self.values) == 1 else float(self.values.std())

    def quantile(self, level: float | Sequence[float]) -> Any:
        ordered = np.sort([math.nan] if self.values is None else self.values).astype(float)
        return quantiles(ordered[:, None], level)[..., 0][()]

    @property
    def monte_carlo_error(self) -> float:
        """Of the probability if there is one, and else of the mean."""
        if self.passed is None:
            return self.std / math.sqrt(1 if self.values is None else len(self.values))
        share = (self.passed.sum() + 1) / (len(self.passed) + 2)
        return math.sqrt(share * (1 - share) / len(self.passed))


def check_observable(text: str, variables: Mapping[str, Variable], tasks: Sequence[Task], generative: bool) -> None:
    """Whether the expression is one number of the answer to some of the `tasks`."""
    predicted = [name for task in tasks for name in task.qoi]
    shown = {name: variables[name] for task in tasks for name in task.variables}
    scope = Scope(coordinates_of(shown))
    for name, variable in shown.items():
        scope.define(name, name, variable.coordinates)
        if variable.axes and (called := re.search(rf"\b{name}\s*\((\w+\s*=)?([^()]*)", text)):
            raise InputError(
                f"'{text}': write a value at a point as at({name}, {variable.coordinates[0]}={called[2]})."
            )
    with blaming(f"'{text}'"):
        tree = parse(text)
    if scope.check(f"'{text}'", text) or not any(is_about(text, task, variables) for task in tasks):
        raise InputError(f"'{text}': write one number of a predicted variable, as in 'max({predicted[0]}) > 1'.")
    with blaming(f"'{text}'"):
        axes = _axes([variables[name] for name in names_in(tree) if name in variables], tree)
        for coordinate, position in positions_asked(tree):
            if not axes[coordinate].holds(np.array([position]))[0]:
                raise InputError(axes[coordinate].outside(position))
        if is_condition(tree) and not generative:
            raise InputError("a deterministic model gives no probabilities. Train with --model genicon.")


def is_about(text: str, task: Task, variables: Collection[str]) -> bool:
    """Whether it names a QoI of the task, and no variable that the task lacks."""
    names = set(names_in(parse(text))) & set(variables)
    return bool(names & set(task.qoi)) and names <= set(task.variables)


def observe(text: str, solutions: Mapping[str, Solution]) -> Observable:
    """On the model's whole grid, with the points that the expression names and those that were measured already."""
    tree = parse(text)
    used = {name: solutions[name] for name in names_in(tree) if name in solutions}
    # Differences of noisy neighbours would be all noise.
    smooth = "diff" in functions_in(tree)
    more = list(positions_asked(tree))
    for solution in used.values():
        if solution.measured and len(solution.variable.axes) == 1 and not smooth:
            more += [(solution.variable.coordinates[0], place) for place in solution.measured.points[:, 0].tolist()]
    grid = Lattice(_axes([solution.variable for solution in used.values()], tree), more)
    values = grid.coordinates | {name: _on(grid, solution, smooth) for name, solution in used.items()}

    def drawn(node: Node) -> Float64[np.ndarray, " sample"]:
        return evaluate(node, values, grid.calculus).ravel()

    # A comparison with NaN is false, which would pass for "within the limit".
    compared = [side for part in walk(tree) if isinstance(part, Call) and is_condition(part) for side in part.arguments]
    if any(np.isnan(drawn(part)).any() for part in [tree, *compared]):
        raise InputError(f"'{text}' is undefined for some samples. Keep logs and roots to positive values.")
    if not (isinstance(tree, Call) and is_condition(tree)):
        return Observable(text, drawn(tree), None)
    passed = drawn(tree) > 0
    sides = [side for side in tree.arguments if names_in(side) and not is_condition(side)]
    return Observable(text, drawn(sides[0]) if len(sides) == 1 else None, passed if len(passed) > 1 else None)


def _axes(variables: Sequence[Variable], tree: Node) -> dict[str, Axis]:
    axes = {axis.name: axis for variable in variables for axis in variable.axes}
    if any(axis != axes[axis.name] for variable in variables for axis in variable.axes):
        raise InputError("its variables lie on different grids. Ask about each by itself.")
    return axes


def _on(grid: Lattice, solution: Solution, smooth: bool) -> np.ndarray:
    coordinates = solution.variable.coordinates
    values = solution.at(points := grid.points(coordinates))[smooth].copy()
    if solution.measured and not smooth:
        # A half-finished run may have passed the limit already.
        columns = {point: column for column, point in enumerate(point_keys(points))}
        for point, value in zip(point_keys(solution.measured.points), solution.measured.values, strict=True):
            if point in columns:
                values[:, columns[point]] = value
    return grid.shaped(values, coordinates)
