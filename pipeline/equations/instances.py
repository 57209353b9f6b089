"""A batch of equations to solve, and the values drawn for them so far."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Bool, Float, Shaped

from genicon_models.expressions.evaluation import evaluate
from genicon_models.expressions.parsing import CALCULUS, PRIORS, Call, parse
from pipeline.config.grid import Grid
from pipeline.equations.calculus import apply_calculus
from pipeline.equations.priors import Field, Sampler

# For expressions that draw nothing. A generator takes longer to seed than most of them take.
_UNUSED = np.random.default_rng(0)


@dataclass(frozen=True)
class Instances:
    """`count` is (operators, pairs). `seed` and `stream` key all that is drawn for them."""

    count: tuple[int, int]
    grid: Grid
    values: Mapping[str, Field] = field(default_factory=dict)
    seed: int = 0
    stream: tuple[int, ...] = ()
    # Sentences on why some failed. The set is shared with all that is derived from these instances.
    causes: set[str] = field(default_factory=set)

    @classmethod
    def on_grid(cls, count: tuple[int, int], grid: Grid, seed: int = 0, stream: tuple[int, ...] = ()) -> Self:
        """Instances that know only their coordinates."""
        coordinates = {
            name: np.reshape(axis.values, [1, 1, *(-1 if other == name else 1 for other in grid)])
            for name, axis in grid.items()
        }
        return cls(count, grid, coordinates, seed, stream)

    def knowing(self, values: Mapping[str, Field]) -> Self:
        return replace(self, values={**self.values, **values})

    def only(self, chosen: Bool[np.ndarray, "operator pair"]) -> Self:
        """The chosen instances, each as an operator with one pair."""
        values = {
            name: np.broadcast_to(value, (*self.count, *value.shape[2:]))[chosen][:, None] if value.ndim else value
            for name, value in self.values.items()
            if name not in self.grid
        }
        return replace(self.knowing(values), count=(int(chosen.sum()), 1))

    def sampler(self, key: str) -> Sampler:
        """With a random stream that no other key, and no other instances, have."""
        stream = np.random.SeedSequence(self.seed, spawn_key=(*self.stream, *key.encode()))
        return Sampler(np.random.default_rng(stream), self.count, self.grid)

    def evaluate(self, expression: str, sampler: Sampler | None = None) -> Field:
        def calculus(call: Call, *arguments: Field) -> Field:
            return apply_calculus(call.function, self.grid[str(call.arguments[1])], *arguments)

        draw = (sampler or Sampler(_UNUSED, self.count, self.grid)).draw
        return evaluate(parse(expression), self.values, dict.fromkeys(PRIORS, draw) | dict.fromkeys(CALCULUS, calculus))

    def shape(self, *coordinates: str) -> tuple[int, ...]:
        return (*self.count, *(axis.points if name in coordinates else 1 for name, axis in self.grid.items()))

    def coordinates_of(self, value: Field) -> list[str]:
        return [name for name, size in zip(self.grid, value.shape[2:], strict=False) if size > 1]

    def spelled_out(
        self, value: Shaped[np.ndarray, "..."], *coordinates: str
    ) -> Shaped[np.ndarray, "operator pair *grid"]:
        """A read-only view with an axis of full length for each of `coordinates`, in their order, and no others."""
        full = np.broadcast_to(value, self.shape(*coordinates))
        moved = np.moveaxis(
            full, [2 + list(self.grid).index(name) for name in coordinates], range(2, 2 + len(coordinates))
        )
        return moved.reshape(moved.shape[: 2 + len(coordinates)])

    def rows(self, expression: str, *coordinates: str) -> Float[np.ndarray, "instance *grid"]:
        full = self.spelled_out(self.evaluate(expression), *coordinates)
        return full.reshape(-1, *full.shape[2:])

    def as_field(self, solutions: Float[np.ndarray, "instance ..."], *coordinates: str) -> Field:
        """Solutions whose axes follow `coordinates`, put in the grid's order."""
        order = [1 + coordinates.index(name) for name in self.grid if name in coordinates]
        return solutions.transpose(0, *order).reshape(self.shape(*coordinates))
