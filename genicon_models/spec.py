"""Everything needed to rebuild a model but its weights."""

from dataclasses import dataclass, field
from typing import Any, Self


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A function of one coordinate, known on a grid. A scalar has no coordinate and the grid (0,)."""

    coordinate: str | None
    grid: tuple[float, ...]
    period: float | None = None

    @property
    def domain(self) -> tuple[float, float]:
        return self.grid[0], self.grid[0] + self.period if self.period else self.grid[-1]

    @property
    def slack(self) -> float:
        """How far outside the domain a point may lie through rounding."""
        return 1e-6 * (self.domain[1] - self.domain[0])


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
    def from_json(cls, saved: dict[str, Any]) -> Self:
        def tupled(fields: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}

        return cls(
            variables={name: Variable(**tupled(fields)) for name, fields in saved["variables"].items()},
            tasks={name: Task(**tupled(fields)) for name, fields in saved["tasks"].items()},
            architecture=Architecture(**saved["architecture"]),
            ranks=saved["ranks"],
        )
