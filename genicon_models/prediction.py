"""The answer to one question."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float64

from genicon_models.errors import InputError, suggest
from genicon_models.prompts import Points


@dataclass(frozen=True)
class Prediction:
    """Samples of the next measurement, in the user's units.

    The cells are the points of each QoI variable in turn; `prediction["u"]` keeps those of one. A
    deterministic model gives one sample, and NaN for spread and quantiles.
    """

    samples: Float64[np.ndarray, "sample cell"]
    points: dict[str, Points]
    reason: str = ""

    @property
    def trusted(self) -> bool:
        """False where the prompt is unlike the training data; `reason` says how."""
        return not self.reason

    @cached_property
    def mean(self) -> Float64[np.ndarray, " cell"]:
        return self.samples.mean(axis=0)

    @cached_property
    def std(self) -> Float64[np.ndarray, " cell"]:
        return self.samples.std(axis=0) if len(self.samples) > 1 else np.full_like(self.mean, np.nan)

    def quantile(self, level: float | Sequence[float] | np.ndarray) -> Float64[np.ndarray, "*level cell"]:
        """As `np.quantile` over the samples, which are sorted only once for all calls."""
        levels = np.asarray(level, dtype=float)
        if not ((levels >= 0) & (levels <= 1)).all():
            raise InputError(f"A quantile's level lies between 0 and 1, such as 0.95; received {level}.")
        if (last := len(self.samples) - 1) == 0:
            return np.full((*levels.shape, len(self.mean)), np.nan)
        below = np.minimum((levels * last).astype(int), last - 1)
        beyond = (levels * last - below)[..., None]
        return self.ordered[below] * (1 - beyond) + self.ordered[below + 1] * beyond

    @cached_property
    def ordered(self) -> Float64[np.ndarray, "sample cell"]:
        return np.sort(np.ascontiguousarray(self.samples.T)).T

    def __getitem__(self, name: str) -> "Prediction":
        if name not in self.points:
            raise InputError(f"'{name}' was not predicted. {suggest(name, self.points)}")
        if len(self.points) == 1:
            return self
        start = sum(len(points) for points in list(self.points.values())[: list(self.points).index(name)])
        cells = slice(start, start + len(self.points[name]))
        return Prediction(self.samples[:, cells], {name: self.points[name]}, self.reason)
