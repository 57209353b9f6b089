"""Prompts as tensors. Training and prediction both reach the model through these."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Float64, Int
from torch import Tensor
from torch.nn.functional import pad


@dataclass(frozen=True)
class Readings:
    """One variable in every pair of a batch.

    A design is a set of points at which the variable was seen, and the step its values were rounded to. Pairs
    share designs, and the costly part of encoding is done once for each. `points` are coordinates, or
    else indices into the flattened grid, which need no interpolation.
    """

    values: Float[Tensor, "prompt pair point"]
    design: Int[Tensor, "prompt pair"]
    points: Float64[Tensor, "design point axis"] | Int[Tensor, "#design point"]
    seen: Bool[Tensor, "design point"]
    rounding: Float64[Tensor, " design"]

    def taken(self, *index: Tensor) -> "Readings":
        """Some prompts, or some pairs of each, with only the designs that they use."""
        used, design = self.design[index].unique(return_inverse=True)
        points = self.points if len(self.points) == 1 else self.points[used]
        return Readings(self.values[index], design, points, self.seen[used], self.rounding[used])

    def hiding(self, questions: Bool[Tensor, "prompt question"]) -> "Readings":
        """With one more design, which sees nothing, for those of the last pairs."""
        design = self.design.masked_fill(pad(questions, (self.design.shape[1] - questions.shape[1], 0)), len(self.seen))
        points = torch.cat([self.points.expand(len(self.seen), *self.points.shape[1:]), self.points[:1]])
        return Readings(self.values, design, points, pad(self.seen, (0, 0, 0, 1)), pad(self.rounding, (0, 1)))


@dataclass(frozen=True)
class Batch:
    """Prompts of one size: in each, the first `demos` pairs are demos and the rest are questions."""

    readings: dict[str, Readings]
    task: Int[Tensor, "prompt question"]
    demos: int

    # In training, the variables whose data have gaps of their own.
    gapped: frozenset[str] = frozenset()

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """With every tensor changed, such as moved to a device."""
        readings = {name: Readings(*map(change, vars(each).values())) for name, each in self.readings.items()}
        return Batch(readings, change(self.task), self.demos, self.gapped)
