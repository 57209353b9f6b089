"""The part of a config that decides what is simulated: grid, priors, equation and observation."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import Field, PositiveFloat, model_validator

from genicon_models.errors import InputError, suggest
from pipeline.config.expressions import is_condition, parse
from pipeline.config.scope import Coordinates, Scope
from pipeline.config.sections import Expression, Name, Section

MAX_GRID_POINTS = 2048


class Axis(Section):
    """Evenly spaced points. A periodic axis leaves out its end, which is its start again."""

    start: float = Field(alias="from")
    end: float = Field(alias="to")
    points: int = Field(ge=2, le=MAX_GRID_POINTS)
    periodic: bool = False

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if self.end <= self.start:
            raise ValueError(f"`to` ({self.end:g}) must be greater than `from` ({self.start:g}).")
        return self

    @property
    def spacing(self) -> float:
        return (self.end - self.start) / (self.points if self.periodic else self.points - 1)

    @property
    def values(self) -> list[float]:
        # Rounded so that a grid point equals the number a user types for it: 0.07, not 0.07000000000000001.
        return [float(f"{self.start + index * self.spacing:.14g}") for index in range(self.points)]


class Prior(Section):
    draw: Expression
    until: Expression | None = None
    keep: bool = True

    @model_validator(mode="before")
    @classmethod
    def _expand_shorthand(cls, given: Any) -> Any:
        if isinstance(given, list):
            raise ValueError(f"write a prior as an expression, such as uniform({', '.join(map(str, given[:2]))}).")
        return given if isinstance(given, dict) else {"draw": given}


class BoundaryValue(Section):
    """residual(u, u_x, u_xx) = 0 between given end values."""

    kind: Literal["boundary_value"]
    unknown: Name
    residual: Expression
    left: Expression
    right: Expression
    space: str = "x"

    @property
    def derivatives(self) -> list[str]:
        return [self.unknown, f"{self.unknown}_{self.space}", f"{self.unknown}_{self.space * 2}"]

    def check(self, scope: Scope, grid: Mapping[str, Axis]) -> Coordinates:
        _check_axis("space", self.space, grid, periodic=False, points=3)
        along = (self.space,)
        local = dict.fromkeys(self.derivatives, along)
        scope.check("equation.residual", self.residual, local=local, within=along, pointwise=True)
        scope.check("equation.left", self.left, within=())
        scope.check("equation.right", self.right, within=())
        return along


class ConservationLaw(Section):
    """u_t + flux(u)_x = 0 on a ring. The time step follows `cfl`, unless `time_step` fixes it."""

    kind: Literal["conservation_law"]
    unknown: Name
    flux: Expression
    initial: Expression
    space: str = "x"
    time: str = "t"
    cfl: float = Field(default=0.8, gt=0, le=1.5)
    time_step: PositiveFloat | None = None

    def check(self, scope: Scope, grid: Mapping[str, Axis]) -> Coordinates:
        _check_axis("space", self.space, grid, periodic=True, points=5)
        _check_axis("time", self.time, grid, periodic=False, points=2)
        scope.check("equation.flux", self.flux, local={self.unknown: ()}, within=(), pointwise=True)
        scope.check("equation.initial", self.initial, within=(self.space,))
        return (self.time, self.space)


def _check_axis(key: str, name: str, grid: Mapping[str, Axis], *, periodic: bool, points: int) -> None:
    if name not in grid:
        raise InputError(f"equation.{key}: the grid has no '{name}'. {suggest(name, grid)}")
    if grid[name].periodic != periodic or grid[name].points < points:
        raise InputError(
            f"grid.{name}: this equation needs `periodic: {str(periodic).lower()}` and {points} points or more."
        )


Equation = Annotated[BoundaryValue | ConservationLaw, Field(discriminator="kind")]


class Stored(NamedTuple):
    per_pair: bool
    coordinates: Coordinates


class Problem(Section):
    grid: dict[Name, Axis] = Field(min_length=1)
    constants: dict[Name, float] = {}
    operator: dict[Name, Prior] = {}
    pair: dict[Name, Prior] = {}
    equation: Equation
    observe: dict[Name, Expression] = {}

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        _ = self.variables_drawn
        return self

    @cached_property
    def variables_drawn(self) -> dict[str, Stored]:
        """Every variable that is drawn, solved or observed, in the order of definition."""
        scope = Scope(list(self.grid))
        for name in self.constants:
            scope.define(f"constants.{name}", name, ())
        given = set(scope.names)
        for section, priors in (("operator", self.operator), ("pair", self.pair)):
            for name, prior in priors.items():
                key = f"{section}.{name}"
                scope.define(key, name, scope.check(key, prior.draw, random=True))
                if prior.until is not None:
                    scope.check(f"{key}.until", prior.until, within=())
                    if not is_condition(parse(prior.until)):
                        raise InputError(f"{key}.until: write a comparison, such as max(abs({name})) < 3.")
        scope.define("equation.unknown", self.equation.unknown, self.equation.check(scope, self.grid))
        for name, text in self.observe.items():
            key = f"observe.{name}"
            if name in self.pair or name == self.equation.unknown:
                scope.check(key, text, within=scope.names[name], random=True)
            else:
                scope.define(key, name, scope.check(key, text, random=True))
        return {
            name: Stored(name not in self.operator, coordinates)
            for name, coordinates in scope.names.items()
            if name not in given
        }

    @property
    def stored(self) -> dict[str, Stored]:
        dropped = {name for name, prior in (self.operator | self.pair).items() if not prior.keep}
        return {name: variable for name, variable in self.variables_drawn.items() if name not in dropped}

    def problem_settings(self) -> dict[str, Any]:
        """The settings that decide the data. Defaults are left out, so that new options change no identity."""
        settings = self.model_dump(mode="json", include=set(Problem.model_fields), exclude_defaults=True)
        return settings | {"order of grid": " ".join(self.grid)}
