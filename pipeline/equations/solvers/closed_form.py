"""`kind: closed_form`"""

from typing import Literal

from pydantic import Field

from genicon_models.expressions.scope import Scope
from pipeline.config.equations import Solved
from pipeline.config.grid import Grid
from pipeline.config.sections import Expression, Name
from pipeline.equations.instances import Instances
from pipeline.equations.solving import Solutions, Solver


class ClosedForm(Solver):
    """Solutions that are written out. Each may use those above it."""

    kind: Literal["closed_form"]
    solutions: dict[Name, Expression] = Field(min_length=1)

    def check(self, scope: Scope, grid: Grid) -> Solved:
        solved: Solved = {}
        for name, text in self.solutions.items():
            solved[name] = scope.check(f"equation.solutions.{name}", text, local=solved)
        return solved

    def solve(self, instances: Instances) -> Solutions:
        for name, text in self.solutions.items():
            instances = instances.knowing({name: instances.evaluate(text)})
        return {name: instances.values[name] for name in self.solutions}
