"""Everything needed to rebuild a model but its weights."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
from jaxtyping import Bool, Float64

# A column for each of a variable's coordinates. A scalar has one point, and no column.
Points = Float64[np.ndarray, "point axis"]
Network = Literal["compact", "least_squares", "ring", "decoder", "encoder_decoder"]

# η is laid out as [per operator | per pair | per patch of the pair]. The first part is shared by all
# questions of a prompt.
OPERATOR_NOISE = 8
PAIR_NOISE = 8
PATCH_NOISE = 4
# The ring network has a number of η's first part for each of its channels, and a last part with one for each cell.
RING_CHANNELS = 32
# With a token for each point, η is instead this many tokens of this many numbers.
NOISE_TOKENS = (8, 32)
# Keeps the answer to an absurd prompt finite.
LARGEST_LOG = 40


@dataclass(frozen=True, kw_only=True)
class Axis:
    name: str
    grid: tuple[float, ...]
    period: float | None = None

    @property
    def domain(self) -> tuple[float, float]:
        return self.grid[0], self.grid[0] + self.period if self.period else self.grid[-1]

    def holds(self, positions: Float64[np.ndarray, " point"]) -> Bool[np.ndarray, " point"]:
        """Which positions lie in the domain, give or take rounding."""
        low, high = self.domain
        return np.abs(positions - (low + high) / 2) <= (0.5 + 1e-6) * (high - low)

    def outside(self, position: float) -> str:
        return (
            f"{self.name} = {position:g} is outside the model's domain, {self.domain[0]:g} to "
            f"{self.domain[1]:g}. Check its units, or train on a wider grid."
        )


@dataclass(frozen=True, kw_only=True)
class Variable:
    """A scalar, or a function of one or two coordinates. It is `noisy` if each point has an error of its own."""

    axes: tuple[Axis, ...] = ()
    noisy: bool = False
    # No sample lies outside these.
    bounds: tuple[float | None, float | None] = (None, None)
    # If set, the network sees the logarithm of values well above this, and smaller ones as they are.
    log_above: float | None = None

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """From the user's units to the network's."""
        return np.arcsinh(values / self.log_above) if self.log_above else values

    def unscaled(self, values: np.ndarray) -> np.ndarray:
        return self.log_above * np.sinh(values.clip(-LARGEST_LOG, LARGEST_LOG)) if self.log_above else values

    def bounded(self, values: Any) -> Any:
        return values if self.bounds == (None, None) else values.clip(*self.bounds)

    @property
    def coordinates(self) -> tuple[str, ...]:
        return tuple(axis.name for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(axis.grid) for axis in self.axes)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def periodic(self) -> bool:
        return bool(self.axes) and all(axis.period for axis in self.axes)

    @cached_property
    def grid(self) -> Points:
        return lattice([np.array(axis.grid) for axis in self.axes])


def coordinates_of(variables: Mapping[str, Variable]) -> list[str]:
    return list(dict.fromkeys(name for variable in variables.values() for name in variable.coordinates))


def lattice(axes: Sequence[Float64[np.ndarray, " _"] | Sequence[float]]) -> Points:
    """Every combination of positions, with the last coordinate varying fastest."""
    if not axes:
        return np.zeros((1, 0))
    return np.stack([mesh.ravel() for mesh in np.meshgrid(*axes, indexing="ij")], axis=1)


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
    # Where patches tile two coordinates: how many lie along each.
    tiling: dict[str, int] = field(default_factory=dict)
    network: Network = "compact"
    # Whether the least-squares network takes a whole demo's equations to be exact.
    exact_demos: bool = False
    # For a mixture, the kinds of problem that have a least-squares network each.
    kinds: int = 0

    @property
    def token_per_point(self) -> bool:
        return self.network in ("decoder", "encoder_decoder")


@dataclass(frozen=True, kw_only=True)
class ModelSpec:
    variables: dict[str, Variable]
    tasks: dict[str, Task]
    architecture: Architecture
    ranks: dict[str, int]
    # Format 1 models learnt a change to the completion of a half-finished answer, rather than the answer itself.
    corrects_completion: bool = False
    expert_ranks: tuple[dict[str, int], ...] = ()

    @property
    def predicted(self) -> list[str]:
        """The variables that are the QoI of some task."""
        return [name for name in self.variables if any(name in task.qoi for task in self.tasks.values())]

    @property
    def scattered(self) -> list[str]:
        """The predicted variables whose samples have noise at each point."""
        return [name for name in self.predicted if self.variables[name].noisy and self.architecture.generative]

    @property
    def noise_width(self) -> int:
        """The length of η. The least-squares network needs a number for each coefficient that it solves for."""
        architecture = self.architecture
        if not architecture.generative:
            return 0
        if architecture.token_per_point:
            return math.prod(NOISE_TOKENS)
        solved = max(sum(ranks[name] for name in self.predicted) for ranks in [self.ranks, *self.expert_ranks])
        solved *= architecture.network == "least_squares"
        cells = self.variables[self.predicted[0]].size * (architecture.network == "ring")
        return self.operator_noise + max(PAIR_NOISE, solved) + PATCH_NOISE * architecture.patches + cells

    @property
    def operator_noise(self) -> int:
        """How much of η stands for the operator."""
        return RING_CHANNELS if self.architecture.network == "ring" else OPERATOR_NOISE

    @property
    def periodic(self) -> bool:
        return all(variable.periodic for variable in self.variables.values() if variable.axes)

    @property
    def coordinates(self) -> list[str]:
        return coordinates_of(self.variables)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "ModelSpec":
        def tupled(fields: dict[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}

        def variable(fields: dict[str, Any]) -> Variable:
            return Variable(**tupled(fields | {"axes": [Axis(**tupled(axis)) for axis in fields["axes"]]}))

        return cls(
            variables={name: variable(fields) for name, fields in saved["variables"].items()},
            tasks={name: Task(**tupled(fields)) for name, fields in saved["tasks"].items()},
            architecture=Architecture(**saved["architecture"]),
            ranks=saved["ranks"],
            corrects_completion=saved["corrects_completion"],
            expert_ranks=tuple(saved.get("expert_ranks", ())),
        )
