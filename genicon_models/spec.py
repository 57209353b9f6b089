"""Everything needed to rebuild a model but its weights."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Bool, Float64


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A function of one coordinate, known on a grid. A scalar has no coordinate and the grid (0,)."""

    coordinate: str | None
    grid: tuple[float, ...]
    period: float | None = None

    @property
    def domain(self) -> tuple[float, float]:
        return self.grid[0], self.grid[0] + self.period if self.period else self.grid[-1]

    def holds(self, points: Float64[np.ndarray, " point"]) -> Bool[np.ndarray, " point"]:
        """Which points lie in the domain, give or take rounding."""
        low, high = self.domain
        return np.abs(points - (low + high) / 2) <= (0.5 + 1e-6) * (high - low)

    def outside(self, point: float) -> str:
        return (
            f"{self.coordinate} = {point:g} is outside the model's domain, {self.domain[0]:g} to "
            f"{self.domain[1]:g}. Check its units, or train on a wider grid."
        )


@dataclass(frozen=True, kw_only=True)
class Task:
    condition: tuple[str, ...]
    qoi: tuple[str, ...]
    same_mean: dict[str, str] = field(default_factory=dict)

    @property
    def variables(self) -> tuple[str, ...]:
        return self.condition + self.qoi


@dataclass(frozen=True, kw_only=True)
class Architecture:
    generative: bool
    width: int
    depth: int
    patches: int
    max_demos: int


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    variables: dict[str, Variable]
    tasks: dict[str, Task]
    architecture: Architecture
    ranks: dict[str, int]

    @property
    def predicted(self) -> list[str]:
        """The variables that are the QoI of some task."""
        return [name for name in self.variables if any(name in task.qoi for task in self.tasks.values())]

    @property
    def coordinates(self) -> list[str]:
        return list(dict.fromkeys(v.coordinate for v in self.variables.values() if v.coordinate))

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "ModelSpec":
        def tupled(fields: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}

        return cls(
            variables={name: Variable(**tupled(fields)) for name, fields in saved["variables"].items()},
            tasks={name: Task(**tupled(fields)) for name, fields in saved["tasks"].items()},
            architecture=Architecture(**saved["architecture"]),
            ranks=saved["ranks"],
        )
