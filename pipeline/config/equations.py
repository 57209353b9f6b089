"""The kinds of equation. Each checks its expressions, and says which variables it solves for."""

from typing import Annotated, Any, Literal

from pydantic import Field, PositiveFloat, WithJsonSchema

from genicon_models.errors import InputError, suggest
from genicon_models.expressions.parsing import Call, names_in, parse, walk
from genicon_models.expressions.scope import Coordinates, Scope
from pipeline.config.grid import Grid
from pipeline.config.sections import Expression, Name, Section, expression_or, omissible

MAX_UNKNOWNS = 64
MAX_ELLIPTIC_POINTS = 256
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


class Ode(AnyEquation):
    """A system of first-order ODEs."""

    kind: Literal["ode"]
    rates: dict[Name, Expression] = Field(
        min_length=1, max_length=MAX_UNKNOWNS, description="Each unknown's derivative in time."
    )
    initial: dict[str, Expression] = Field(description="Each unknown's value at the first grid point.")
    time: str = "t"
    method: Literal["rk4", "stiff", "euler"] = "rk4"
    substeps: int | None = Field(
        default=None, ge=1, le=100_000, description="Equal steps between two grid points, in place of error control."
    )
    tolerance: float = Field(default=1e-6, ge=1e-12, le=1e-2, description="The relative error allowed in one step.")
    max_step: PositiveFloat | None = Field(default=None, description="Set it below the length of a very short pulse.")
    interpolation: Literal["cubic", "linear", "hold"] = Field(
        default="cubic", description="How forcing functions run between grid points."
    )

    def check(self, scope: Scope, grid: Grid) -> Solved:
        _check_axis("time", self.time, grid, periodic=False, points=2)
        solved: Solved = dict.fromkeys(self.rates, (self.time,))
        for name in self.initial:
            if name not in self.rates:
                raise InputError(f"equation.initial: '{name}' has no entry under `rates`. {suggest(name, self.rates)}")
        for name, rate in self.rates.items():
            if name not in self.initial:
                raise InputError(f"equation.initial: give '{name}' its first value.")
            scope.check(f"equation.initial.{name}", self.initial[name], within=())
            scope.check(f"equation.rates.{name}", rate, local=solved, within=(self.time,), pointwise=True)
        return solved


class BoundaryValue(AnyEquation):
    """residual(u, u_x, u_xx) = 0, with a value or a slope at each end."""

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
        _check_axis("space", self.space, grid, periodic=False, points=5 if slopes else 3)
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


class ConservationLaw(AnyEquation):
    """u_t + flux(u)_x = viscosity u_xx + source, on a ring or between given ends."""

    kind: Literal["conservation_law"]
    unknown: Name
    flux: Expression
    initial: Expression
    space: str = "x"
    time: str = "t"
    cfl: float = Field(default=0.8, gt=0, le=1.5)
    time_step: PositiveFloat | None = Field(default=None, description="A fixed step, in place of `cfl`.")
    viscosity: Expression | None = omissible(None, "One number, 0 or more, for each solution.")
    source: Expression | None = omissible(None, "It may vary with the unknown, with space and with time.")
    left: End | None = omissible(None, "Needed unless the axis is periodic. {slope: 0} lets waves out.")
    right: End | None = omissible(None, "Needed unless the axis is periodic. {slope: 0} lets waves out.")
    warm_up: Expression | None = omissible(None, "How long the initial state evolves before the first frame.")
    wave_range: tuple[float, float] | None = omissible(None, "Take the wave speed over these values of u as well.")

    @property
    def is_closed_ring(self) -> bool:
        return all(part is None for part in (self.viscosity, self.source, self.left, self.right))

    def check(self, scope: Scope, grid: Grid) -> Solved:
        _check_axis("space", self.space, grid, periodic=None, points=5)
        _check_axis("time", self.time, grid, periodic=False, points=2)
        ends = {"left": self.left, "right": self.right}
        if any((end is None) != grid[self.space].periodic for end in ends.values()):
            raise InputError(
                f"equation: give both `left` and `right`, or else neither and `periodic: true` in grid.{self.space}."
            )
        along = (self.time, self.space)
        terms = {"flux": self.flux, "source": self.source} | {side: end and given_at(end) for side, end in ends.items()}
        for key, text in terms.items():
            local: Solved = {} if isinstance(ends.get(key), str) else {self.unknown: ()}
            scope.check(
                f"equation.{key}", text or "0", local=local, within=along, pointwise=True, lookups=key == "flux"
            )
        scope.check("equation.initial", self.initial, within=(self.space,))
        scope.check("equation.viscosity", self.viscosity or "0", within=())
        scope.check("equation.warm_up", self.warm_up or "0", within=())
        for call in walk(parse(self.flux)):
            if isinstance(call, Call) and call.function == "at":
                _check_axis("flux", str(call.arguments[1]), grid, periodic=False, points=4)
        uniform = not scope.check("equation.flux", self.flux, local={self.unknown: ()})
        if (self.warm_up or self.wave_range) and not (self.is_closed_ring and uniform):
            raise InputError("equation: `warm_up` and `wave_range` are only for u_t + flux(u)_x = 0 on a ring.")
        return {self.unknown: along}


class Elliptic(AnyEquation):
    """−∇·(diffusion ∇u) + reaction u = source on a rectangle, such as Darcy flow."""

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
            _check_axis("space", name, grid, periodic=False, points=3)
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


class ClosedForm(AnyEquation):
    """Solutions that are written out. Each may use those above it."""

    kind: Literal["closed_form"]
    solutions: dict[Name, Expression] = Field(min_length=1)

    def check(self, scope: Scope, grid: Grid) -> Solved:
        solved: Solved = {}
        for name, text in self.solutions.items():
            solved[name] = scope.check(f"equation.solutions.{name}", text, local=solved)
        return solved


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


def _check_axis(key: str, name: str, grid: Grid, *, periodic: bool | None, points: int) -> None:
    if name not in grid:
        raise InputError(f"equation.{key}: the grid has no '{name}'. {suggest(name, grid)}")
    if grid[name].listed:
        raise InputError(f"grid.{name}: this equation needs even points. Write {{from: 0, to: 1, points: 101}}.")
    if periodic is not None and grid[name].periodic != periodic:
        raise InputError(f"grid.{name}: this equation needs `periodic: {str(periodic).lower()}`.")
    if grid[name].points < points:
        raise InputError(f"grid.{name}: this equation needs {points} points or more.")


Equation = Annotated[
    Ode | BoundaryValue | ConservationLaw | Elliptic | ClosedForm | PythonFunction | Imported | Mixture,
    Field(discriminator="kind"),
]
