"""`kind: boundary_value`"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from pydantic import Field

from genicon_models.errors import InputError
from genicon_models.expressions.parsing import Call, Node, names_in, parse, poles_in
from genicon_models.expressions.scope import Scope
from pipeline.config.equations import End, Slope, Solved
from pipeline.config.grid import Grid
from pipeline.config.sections import Expression, Name, omissible
from pipeline.equations.instances import Instances
from pipeline.equations.solving import Solutions, Solver, check_axis, names_given, table_of


class BoundaryValue(Solver):
    """residual(u, u_x, u_xx) = 0, with a value or a slope at each end."""

    hint = (
        "If there is one: it may have a layer that is too thin for the grid, or need a `guess` near it. Check"
        " too that the residual has a second derivative."
    )

    kind: Literal["boundary_value"]
    unknown: Name
    residual: Expression = Field(description="All terms on one side, with derivatives written u_x and u_xx.")
    left: End
    right: End
    space: str = "x"
    guess: Expression | None = omissible(None, "Where Newton's method starts. Default: a line between the ends.")

    @property
    def derivatives(self) -> list[str]:
        return [self.unknown, f"{self.unknown}_{self.space}", f"{self.unknown}_{self.space * 2}"]

    def check(self, scope: Scope, grid: Grid) -> Solved:
        ends = {"left": self.left, "right": self.right}
        slopes = [end.slope for end in ends.values() if isinstance(end, Slope)]
        check_axis("space", self.space, grid, periodic=False, points=5 if slopes else 3)
        along = (self.space,)
        local = dict.fromkeys(self.derivatives, along)
        scope.check("equation.residual", self.residual, local=local, within=along, pointwise=True)
        for side, end in ends.items():
            if isinstance(end, Slope):
                scope.check(f"equation.{side}.slope", end.slope, local={self.unknown: ()}, within=along, pointwise=True)
            else:
                scope.check(f"equation.{side}", end, within=())
        if self.guess is not None:
            scope.check("equation.guess", self.guess, within=along)
        if len(slopes) == 2 and not any(self.unknown in names_in(parse(text)) for text in [self.residual, *slopes]):
            raise InputError(f"equation: two slopes fix {self.unknown} only up to a constant. Give one end a value.")
        return {self.unknown: along}

    def solve(self, instances: Instances) -> Solutions:
        from pipeline.equations.kernels import newton
        from pipeline.equations.kernels.compilation import compile_kernel

        axis, ends = instances.grid[self.space], (self.left, self.right)
        values = [instances.rows(end)[:, None] for end in ends if isinstance(end, str)] or [
            instances.rows("0")[:, None]
        ]
        across = np.linspace(0, 1, axis.points)
        solutions = values[0] * (1 - across) + values[-1] * across
        if self.guess is not None:
            free = slice(int(isinstance(ends[0], str)), axis.points - isinstance(ends[1], str))
            solutions[:, free] = instances.rows(self.guess, self.space)[:, free]
        terms = (self.residual, *(end.slope if isinstance(end, Slope) else "0" for end in ends))
        given = names_given(map(parse, terms), self.derivatives)
        table = table_of(instances, given, self.space).reshape(len(given), solutions.size)
        trees = (*map(parse, terms), _branch(parse(self.residual), self.derivatives))
        kernel = compile_kernel(newton, trees, tuple(self.derivatives), given, "float64")
        kernel(solutions, table, axis.spacing, tuple(isinstance(end, Slope) for end in ends))
        return {self.unknown: instances.as_field(solutions, self.space)}


def _branch(residual: Node, unknowns: Sequence[str]) -> Node:
    """A number whose binary digits say on which side of each of the residual's poles the solution is."""
    number: Node = 0.0
    for denominator in poles_in(residual, unknowns):
        number = Call("add", (Call("multiply", (2.0, number)), Call("greater", (denominator, 0.0))))
    return number
