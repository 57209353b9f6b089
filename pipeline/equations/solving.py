"""What the solvers share."""

from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import ClassVar

import numpy as np
from jaxtyping import Float

from genicon_models.errors import InputError, suggest
from genicon_models.expressions.parsing import Node, names_in, parse, switches_with
from pipeline.config.equations import AnyEquation, PythonFunction
from pipeline.config.grid import Grid
from pipeline.equations.instances import Instances
from pipeline.equations.priors import Field
from pipeline.equations.user_function import call_user_function

# The fewest steps over the whole time, where a term may switch on and off: a long step would miss a short pulse.
STEPS_FOR_PULSES = 1000

Solutions = dict[str, Field]


class Solver(AnyEquation):
    # What to try where it finds no solution.
    hint: ClassVar[str] = ""

    @abstractmethod
    def solve(self, instances: Instances) -> Solutions:
        """The equation's unknowns for each instance; NaN where the solver failed."""


def solve(equation: AnyEquation, instances: Instances) -> Solutions:
    if isinstance(equation, PythonFunction):
        return call_user_function(equation, instances)
    assert isinstance(equation, Solver)
    return equation.solve(instances)


def check_axis(key: str, name: str, grid: Grid, *, periodic: bool | None, points: int) -> None:
    if name not in grid:
        raise InputError(f"equation.{key}: the grid has no '{name}'. {suggest(name, grid)}")
    if grid[name].listed:
        raise InputError(f"grid.{name}: this equation needs even points. Write {{from: 0, to: 1, points: 101}}.")
    if periodic is not None and grid[name].periodic != periodic:
        raise InputError(f"grid.{name}: this equation needs `periodic: {str(periodic).lower()}`.")
    if grid[name].points < points:
        raise InputError(f"grid.{name}: this equation needs {points} points or more.")


def fewest_steps(expressions: Sequence[str], time: str, instances: Instances) -> int:
    """Between two grid points."""
    pulsed = any(switches_with(time, parse(text)) for text in expressions)
    return -(-STEPS_FOR_PULSES // (instances.grid[time].points - 1)) if pulsed else 1


def table_of(instances: Instances, expressions: Sequence[str], *along: str) -> Float[np.ndarray, "name instance *grid"]:
    table = np.empty((len(expressions), *instances.count, *(instances.grid[name].points for name in along)))
    for row, text in zip(table, expressions, strict=True):
        row[:] = instances.spelled_out(instances.evaluate(text), *along)
    return table.reshape(len(table), instances.count[0] * instances.count[1], *table.shape[3:])


def names_given(trees: Iterable[Node], unknowns: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({name for tree in trees for name in names_in(tree)} - set(unknowns)))
