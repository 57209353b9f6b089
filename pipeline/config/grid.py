"""The points at which functions are solved and stored."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from pipeline.config.sections import Number, Section, omissible

MAX_GRID_POINTS = 2048


class Axis(Section):
    """Evenly spaced points, unless they are listed. A periodic axis leaves out its end, which is its start again."""

    start: Number = Field(alias="from")
    end: Number = Field(alias="to")
    points: int = Field(ge=2, le=MAX_GRID_POINTS)
    periodic: bool = False
    listed: tuple[float, ...] = omissible((), "Uneven points. Write them in place of the axis: t: [0, 0.5, 2].")

    @model_validator(mode="after")
    def _runs_forward(self) -> Self:
        if self.end <= self.start:
            raise ValueError(f"`to` ({self.end:g}) must be greater than `from` ({self.start:g}).")
        if self.listed and (self.periodic or _spanning(self.listed) != (self.start, self.end, self.points)):
            raise ValueError("its points are listed, so change it by giving a whole new list, such as [0, 0.5, 2].")
        if any(later <= earlier for earlier, later in pairwise(self.listed)):
            raise ValueError("list the points in rising order, each once.")
        return self

    @property
    def spacing(self) -> float:
        return (self.end - self.start) / (self.points if self.periodic else self.points - 1)

    @property
    def period(self) -> float | None:
        return self.end - self.start if self.periodic else None

    @property
    def values(self) -> list[float]:
        if self.listed:
            return list(self.listed)
        # Rounded so that a grid point equals the number a user types for it: 0.07, not 0.07000000000000001.
        return [float(f"{self.start + index * self.spacing:.14g}") for index in range(self.points)]


def _spanning(points: Sequence[float]) -> tuple[float, float, int]:
    return points[0], points[-1], len(points)


def _expand_list(given: Any) -> Any:
    if not isinstance(given, list):
        return given
    if len(given) < 3:
        raise ValueError("write {from: 0, to: 1, points: 101}, or list three or more points.")
    return dict(zip(["from", "to", "points"], _spanning(given), strict=True)) | {"listed": given}


AxisOrList = Annotated[Axis, BeforeValidator(_expand_list, json_schema_input_type=Axis | list[float])]
Grid = Mapping[str, Axis]
