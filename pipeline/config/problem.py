"""The part of a config that decides what is simulated: grid, priors, equation and observation."""

import math
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, PositiveInt, model_validator

from genicon_models.errors import InputError, suggest
from genicon_models.expressions.parsing import draws_each_point, is_condition, parse
from genicon_models.expressions.scope import Coordinates, Scope
from pipeline.config.equations import Imported
from pipeline.config.grid import AxisOrList
from pipeline.config.kinds import Equation
from pipeline.config.sections import Expression, Name, Number, Section, expression_or


class Prior(Section):
    draw: Expression
    until: Expression | None = Field(default=None, description="The value is redrawn until this comparison holds.")
    keep: bool = Field(default=True, description="Whether it is stored.")


def _expand_shorthand(given: Any) -> Any:
    if isinstance(given, list):
        raise ValueError(f"write a prior as an expression, such as uniform({', '.join(map(str, given[:2]))}).")
    return given if isinstance(given, dict | Prior) else {"draw": given}


Priors = dict[Name, Annotated[Prior, BeforeValidator(_expand_shorthand, json_schema_input_type=Expression | Prior)]]


def _expand_count(given: Any) -> Any:
    if isinstance(given, list) and len(given) != 2:
        raise ValueError("this is how many points to keep, N or [least, most]. For a fixed place, observe at(u, x=7).")
    return (given, given) if isinstance(given, int) else given


class Observation(Section):
    """How a variable is measured. The steps apply in the order of these keys."""

    value: Expression | None = Field(default=None, description="What is measured. Default: the variable itself.")
    relative_noise: Expression | None = Field(
        default=None, description="Each point is multiplied by a log-normal factor of mean 1; this is its log's std."
    )
    noise_per_curve: Expression | None = Field(default=None, description="The std of one offset for all points.")
    noise_per_point: Expression | None = Field(default=None, description="The std of each point's own error.")
    points: Annotated[
        tuple[PositiveInt, PositiveInt] | None,
        BeforeValidator(
            _expand_count,
            json_schema_input_type=PositiveInt | tuple[PositiveInt, PositiveInt] | None,
        ),
    ] = Field(default=None, description="Keep this many random points, or a number from [least, most].")
    along: str | None = Field(default=None, description="Choose the points along this coordinate only.")

    @property
    def noises(self) -> dict[str, str]:
        return self.model_dump(include={"relative_noise", "noise_per_curve", "noise_per_point"}, exclude_none=True)


class Stored(NamedTuple):
    per_pair: bool
    coordinates: Coordinates


class Problem(Section):
    grid: dict[Name, AxisOrList] = Field(min_length=1, description="Each coordinate's points.")
    constants: dict[Name, Number] = Field(default={}, description="Numbers with names.")
    operator: Priors = Field(default={}, description="Drawn once per operator. Models never see these.")
    pair: Priors = Field(default={}, description="Drawn for each pair.")
    equation: Equation
    observe: dict[Name, Annotated[Expression | Observation, expression_or(Observation)]] = Field(
        default={}, description="What is measured and stored. Without an entry, the exact values."
    )

    @model_validator(mode="after")
    def _names_are_defined(self) -> Self:
        _ = self.variables_drawn
        return self

    @cached_property
    def observations(self) -> dict[str, Observation]:
        return {name: Observation(value=how) if isinstance(how, str) else how for name, how in self.observe.items()}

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
                _check_condition(scope, f"{key}.until", prior.until, name)
        solved = self.equation.check(scope, self.grid)
        for name, coordinates in solved.items():
            scope.define("equation", name, coordinates)
        _check_condition(scope, "equation.accept", self.equation.accept, next(iter(solved)))
        # Entries see exact values only, so the names that they define come after all are checked.
        observed = {name: self._check_observation(scope, name, [*self.pair, *solved]) for name in self.observe}
        for name, coordinates in observed.items():
            if name not in self.pair and name not in solved:
                scope.define(f"observe.{name}", name, coordinates)
        per_operator = self.equation.parameters if isinstance(self.equation, Imported) else self.operator
        return {
            name: Stored(name not in per_operator, coordinates)
            for name, coordinates in scope.names.items()
            if name not in given
        }

    def _check_observation(self, scope: Scope, name: str, per_pair: list[str]) -> Coordinates:
        key, how = f"observe.{name}", self.observations[name]
        if how.value is None and name not in per_pair:
            raise InputError(f"{key}: no such variable is drawn per pair or solved for. {suggest(name, per_pair)}")
        within = scope.names[name] if name in per_pair else None
        found = scope.check(key, how.value or name, within=within, random=True)
        coordinates = found if within is None else within
        for noise, text in how.noises.items():
            scope.check(f"{key}.{noise}", text, within=coordinates, random=True)
        if how.along is not None and not (how.points and how.along in coordinates):
            raise InputError(f"{key}.along: give `points` too, and name a coordinate of {name}.")
        size = math.prod(self.grid[along].points for along in ([how.along] if how.along else coordinates))
        if how.points and not how.points[0] <= how.points[1] <= size:
            raise InputError(f"{key}.points: write [least, most], within the {size:,} points that {name} has.")
        return coordinates

    @property
    def stored(self) -> dict[str, Stored]:
        dropped = {name for name, prior in (self.operator | self.pair).items() if not prior.keep}
        return {name: variable for name, variable in self.variables_drawn.items() if name not in dropped}

    def has_point_noise(self, name: str) -> bool:
        if isinstance(self.equation, Imported):
            return name in self.equation.noisy
        if (how := self.observations.get(name)) is None or not self.variables_drawn[name].coordinates:
            return False
        return bool(how.noises.keys() - {"noise_per_curve"}) or draws_each_point(parse(how.value or name))

    def problem_settings(self) -> dict[str, Any]:
        """The settings that decide the data. Defaults are left out, so that new options change no identity."""
        settings = self.model_dump(mode="json", include=set(Problem.model_fields), exclude_defaults=True)
        return settings | {"order of grid": " ".join(self.grid)}


def _check_condition(scope: Scope, key: str, text: str | None, name: str) -> None:
    if text is not None:
        scope.check(key, text, within=())
        if not is_condition(parse(text)):
            raise InputError(f"{key}: write a comparison, such as max(abs({name})) < 3.")
