"""What all kinds of equation share, and the kinds that have no solver of ours."""

from abc import abstractmethod
from typing import Annotated, Any, Literal

from pydantic import Field, WithJsonSchema

from genicon_models.errors import InputError, suggest
from genicon_models.expressions.scope import Coordinates, Scope
from pipeline.config.grid import Grid
from pipeline.config.sections import Expression, Name, Section, expression_or, omissible

MAX_MEMBERS = 64
Solved = dict[str, Coordinates]


class Slope(Section):
    """A Neumann end."""

    slope: Expression = Field(description="The derivative along the coordinate, at this end.")


End = Annotated[Expression | Slope, expression_or(Slope)]


def given_at(end: str | Slope) -> str:
    return end.slope if isinstance(end, Slope) else end


class AnyEquation(Section):
    accept: Expression | None = omissible(None, "A solution that fails this comparison is redrawn: max(u) < 100.")

    @abstractmethod
    def check(self, scope: Scope, grid: Grid) -> Solved:
        """Checks its expressions, and says which variables it solves for."""


class PythonFunction(AnyEquation):
    """A solver of your own. Its parameters are filled, by name, with the config's variables."""

    kind: Literal["python"]
    function: str = Field(description="FILE.py:NAME for a file beside the config, or PACKAGE.MODULE:NAME.")
    returns: dict[Name, list[str]] = Field(min_length=1, description="Each result's coordinates: {u: [t]}.")
    batched: bool = Field(default=False, description="Whether it takes many instances at once, along a first axis.")
    digest: str | None = Field(default=None, description="Of the files' text. It is filled in when they are read.")
    # Never dumped, so that a user's source stays out of model cards, reports and MLflow.
    files: dict[Annotated[str, Field(pattern=r"^(\w[^/\\]*/)*[^/\\]+\.py$")], bytes] = Field(default={}, exclude=True)

    def check(self, scope: Scope, grid: Grid) -> Solved:
        module, _, name = self.function.rpartition(":")
        if not module or not name.isidentifier():
            raise InputError("equation.function: write it as FILE.py:NAME or PACKAGE.MODULE:NAME.")
        for result, coordinates in self.returns.items():
            for coordinate in coordinates:
                if coordinate not in grid or coordinates.count(coordinate) > 1:
                    raise InputError(f"equation.returns.{result}: list each at most once. {suggest(coordinate, grid)}")
        return {result: tuple(coordinates) for result, coordinates in self.returns.items()}


class Imported(AnyEquation):
    """Data that `genicon import` put in a store. Nothing can be simulated from it."""

    kind: Literal["imported"]
    variables: dict[Name, list[str]] = Field(min_length=1, description="Each pair's, with their coordinates.")
    parameters: list[Name] = Field(default=[], description="Numbers of each operator, which models never see.")
    noisy: list[str] = Field(default=[], description="The variables that have noise at each point.")
    digest: str = Field(description="Of the files, and of how they were read.")

    def check(self, scope: Scope, grid: Grid) -> Solved:
        for name, coordinates in self.variables.items():
            if coordinates != [known for known in grid if known in coordinates]:
                raise InputError(f"equation.variables.{name}: its axes must be in the order {', '.join(grid)}.")
        for name in self.noisy:
            if not self.variables.get(name):
                raise InputError(f"equation.noisy: there is no function '{name}'. {suggest(name, self.variables)}")
        if twice := self.variables.keys() & self.parameters:
            raise InputError(f"equation.parameters: '{twice.pop()}' is a variable too. Rename that with --columns.")
        return {name: tuple(along) for name, along in self.variables.items()} | dict.fromkeys(self.parameters, ())


class Member(Section):
    config: Annotated[dict[str, Any], WithJsonSchema({"type": ["string", "object"]})] = Field(
        description="A shipped name, or a file beside this one. It is replaced by its settings when it is read."
    )
    fills: dict[str, str] = Field(description="For the mixture's variables, which of the config's stands there.")


class Mixture(AnyEquation):
    """Several kinds of problem for one model, which is not told which it faces. Each config has its own store."""

    kind: Literal["mixture"]
    variables: dict[Name, list[str]] = Field(min_length=1, description="The model's, with their coordinates.")
    members: dict[Name, Member] = Field(min_length=1, max_length=MAX_MEMBERS)

    def check(self, scope: Scope, grid: Grid) -> Solved:
        for name, coordinates in self.variables.items():
            for coordinate in coordinates:
                if coordinate not in grid:
                    raise InputError(f"equation.variables.{name}: the grid has no '{coordinate}'.")
        return {name: tuple(along) for name, along in self.variables.items()}
