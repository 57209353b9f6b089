"""The points at which functions are solved and stored."""

from collections.abc import Mapping
from typing import Self

from pydantic import Field, model_validator

from pipeline.config.sections import Number, Section

MAX_GRID_POINTS = 2048


class Axis(Section):
    """Evenly spaced points. A periodic axis leaves out its end, which is its start again."""

    start: Number = Field(alias="from")
    end: Number = Field(alias="to")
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
    def period(self) -> float | None:
        return self.end - self.start if self.periodic else None

    @property
    def values(self) -> list[float]:
        # Rounded so that a grid point equals the number a user types for it: 0.07, not 0.07000000000000001.
        return [float(f"{self.start + index * self.spacing:.14g}") for index in range(self.points)]


Grid = Mapping[str, Axis]
