"""Each kind of equation, from the values drawn for a block of instances to its solutions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import singledispatch
from types import ModuleType

import numpy as np
from jaxtyping import Float

from pipeline.config.expressions import names_in, parse
from pipeline.config.problem import Axis, BoundaryValue, ConservationLaw
from pipeline.equations import newton, weno
from pipeline.equations.compilation import compile_kernel
from pipeline.equations.evaluation import Field, evaluate


@dataclass(frozen=True)
class Instances:
    """What is known about (operators, pairs) instances before they are solved."""

    count: tuple[int, int]
    grid: Mapping[str, Axis]
    values: Mapping[str, Field]

    def shape(self, *coordinates: str) -> tuple[int, ...]:
        return (*self.count, *(axis.points if name in coordinates else 1 for name, axis in self.grid.items()))

    def rows(self, expression: str, *coordinates: str) -> Float[np.ndarray, "instance point"]:
        field = np.broadcast_to(evaluate(parse(expression), self.values), self.shape(*coordinates))
        return field.reshape(self.count[0] * self.count[1], -1)

    def field(self, solutions: Float[np.ndarray, "instance ..."], *coordinates: str) -> Field:
        """Solutions whose axes follow `coordinates`, put in the grid's order."""
        order = [1 + coordinates.index(name) for name in self.grid if name in coordinates]
        return solutions.transpose(0, *order).reshape(self.shape(*coordinates))

    def run(
        self, solver: ModuleType, expression: str, unknowns: Sequence[str], along: Sequence[str], *arguments: object
    ) -> None:
        """Call a compiled solver. Its first argument is the array it fills, whose dtype sets the precision."""
        assert isinstance(arguments[0], np.ndarray)
        dtype, tree = arguments[0].dtype, parse(expression)
        given = tuple(name for name in names_in(tree) if name not in unknowns)
        table = np.array([self.rows(name, *along).ravel() for name in given], dtype, ndmin=2)
        compile_kernel(solver, tree, tuple(unknowns), given, dtype.name)(table, arguments)


@singledispatch
def solve(equation: object, instances: Instances) -> Field:
    """The equation's unknown for each instance; NaN where the solver failed."""
    raise TypeError(f"No solver is registered for {type(equation).__name__}.")


@solve.register(BoundaryValue)
def solve_boundary_value(equation: BoundaryValue, instances: Instances) -> Field:
    axis = instances.grid[equation.space]
    across = np.linspace(0, 1, axis.points)
    solutions = instances.rows(equation.left) * (1 - across) + instances.rows(equation.right) * across
    instances.run(newton, equation.residual, equation.derivatives, [equation.space], solutions, axis.spacing)
    return instances.field(solutions, equation.space)


@solve.register(ConservationLaw)
def solve_conservation_law(equation: ConservationLaw, instances: Instances, dtype: type = np.float32) -> Field:
    space, time = instances.grid[equation.space], instances.grid[equation.time]
    initial = instances.rows(equation.initial, equation.space)
    frames: np.ndarray = np.empty((len(initial), time.points, space.points), dtype)
    frames[:, 0] = initial
    settings = (space.spacing, time.spacing, equation.cfl, equation.time_step or 0.0)
    instances.run(weno, equation.flux, [equation.unknown], [], frames, *settings)
    return instances.field(frames, equation.time, equation.space)
