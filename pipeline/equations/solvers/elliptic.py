"""`kind: elliptic`"""

from typing import Literal

import numpy as np
from jaxtyping import Float
from pydantic import Field

from genicon_models.errors import InputError
from genicon_models.expressions.parsing import names_in, parse
from genicon_models.expressions.scope import Scope
from pipeline.config.equations import End, Slope, Solved, given_at
from pipeline.config.grid import Grid
from pipeline.config.sections import Expression, Name
from pipeline.equations import priors
from pipeline.equations.instances import Instances
from pipeline.equations.solving import Solutions, Solver, check_axis

MAX_ELLIPTIC_POINTS = 256


class Elliptic(Solver):
    """−∇·(diffusion ∇u) + reaction u = source on a rectangle, such as Darcy flow."""

    hint = "The diffusion must be above 0 and the reaction 0 or more, at every point."

    kind: Literal["elliptic"]
    unknown: Name
    diffusion: Expression = Field(default="1", description="Above 0: a permeability or a conductivity.")
    reaction: Expression = Field(default="0", description="0 or more.")
    source: Expression = "0"
    left: End = Field(default="0", description="Where the first coordinate is least.")
    right: End = "0"
    bottom: End = Field(default="0", description="Where the second coordinate is least.")
    top: End = "0"
    space: tuple[str, str] = ("x", "y")

    @property
    def sides(self) -> dict[str, str | Slope]:
        return {"left": self.left, "right": self.right, "bottom": self.bottom, "top": self.top}

    def check(self, scope: Scope, grid: Grid) -> Solved:
        for name in self.space:
            check_axis("space", name, grid, periodic=False, points=3)
            if grid[name].points > MAX_ELLIPTIC_POINTS:
                raise InputError(f"grid.{name}: this equation takes up to {MAX_ELLIPTIC_POINTS} points a side.")
        if len(set(self.space)) < 2:
            raise InputError("equation.space: name two different coordinates.")
        terms = {"diffusion": self.diffusion, "reaction": self.reaction, "source": self.source, **self.sides}
        for key, term in terms.items():
            if self.unknown in names_in(parse(given_at(term))):
                raise InputError(f"equation.{key}: this solver is linear, so {key} cannot depend on {self.unknown}.")
            scope.check(f"equation.{key}", given_at(term), within=self.space)
        if all(isinstance(side, Slope) for side in self.sides.values()) and parse(self.reaction) == 0:
            raise InputError(f"equation: four slopes fix {self.unknown} only up to a constant. Give one side a value.")
        return {self.unknown: self.space}

    def solve(self, instances: Instances) -> Solutions:
        from pipeline.equations.elliptic import Side, solve_rectangle

        coefficients = [instances.evaluate(text) for text in (self.diffusion, self.reaction)]
        shared = all(value.shape[1:2] in ((), (1,)) for value in coefficients)

        def by_system(value: priors.Field) -> Float[np.ndarray, "system solution x y"]:
            full = instances.spelled_out(value, *self.space)
            return full if shared else full.reshape(-1, 1, *full.shape[2:])

        sides = [
            Side(isinstance(end, Slope), by_system(instances.evaluate(given_at(end)))) for end in self.sides.values()
        ]
        diffusion, reaction = (by_system(value)[:, 0] for value in coefficients)
        first, second = (instances.grid[name].spacing for name in self.space)
        solutions = solve_rectangle(
            diffusion, reaction, by_system(instances.evaluate(self.source)), sides, (first, second)
        )
        return {self.unknown: instances.as_field(solutions.reshape(-1, *solutions.shape[2:]), *self.space)}
