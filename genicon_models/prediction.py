"""The answer to one question."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property

import numpy as np
from jaxtyping import Bool, Float64

from genicon_models.errors import InputError, suggest
from genicon_models.mode import mode_weights
from genicon_models.observables import Observable, check_observable, observe
from genicon_models.quantiles import quantiles
from genicon_models.solution import Solution
from genicon_models.spec import Points, Task

# Of a standard deviation, for a side on which most samples are equal, as at a bound.
LEAST_REACH = 0.5


class Deferred:
    """A text that is worked out when it is first read."""

    def __init__(self, find: Callable[[], str]) -> None:
        self.find = cache(find)

    def __str__(self) -> str:
        return self.find()

    def __repr__(self) -> str:
        return repr(self.find())

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, (self.find(),)


@dataclass(frozen=True)
class Prediction:
    """Samples of the next measurement, in the user's units.

    The cells are the points of each QoI variable in turn; `prediction["u"]` keeps those of one. A
    deterministic model gives one sample, and NaN for spread and quantiles.
    """

    samples: Float64[np.ndarray, "sample cell"]
    at: dict[str, Points]
    doubt: str | Deferred = ""
    # The same samples before the noise of each point was added; None where there is no such noise.
    noise_free: Float64[np.ndarray, "sample cell"] | None = None
    # What this was cut from. The mode is that of all variables together.
    whole: "Prediction | None" = field(default=None, repr=False)
    # Each variable of the task as whole functions, and the task; for observables.
    solutions: dict[str, Solution] = field(default_factory=dict, repr=False)
    task: Task | None = field(default=None, repr=False)
    # In a rollout, the steps after this one. Sample i of every step belongs to one trajectory.
    later: Sequence["Prediction"] = field(default=(), repr=False)

    @property
    def steps(self) -> list["Prediction"]:
        return [self, *self.later]

    @property
    def points(self) -> dict[str, Float64[np.ndarray, "..."]]:
        """Where each variable is predicted: a flat array for one coordinate, and rows for two."""
        return {name: points[:, 0] if points.shape[1] == 1 else points for name, points in self.at.items()}

    @property
    def reason(self) -> str:
        return str(self.doubt)

    @property
    def trusted(self) -> bool:
        """False where the prompt is unlike the training data, or the model cannot explain it; `reason` says how."""
        return not self.reason

    @cached_property
    def mean(self) -> Float64[np.ndarray, " cell"]:
        return self.smooth.mean(axis=0)

    @cached_property
    def mode(self) -> Float64[np.ndarray, " cell"]:
        """The likeliest answer as a whole, less any noise at its points. With one even peak it is the mean."""
        return (self.whole or self)._mode_weights @ self.smooth

    @cached_property
    def _mode_weights(self) -> Float64[np.ndarray, " sample"]:
        # Each variable counts the same, whatever its units and its number of points.
        parts = [self[name].smooth for name in self.at]
        return mode_weights(
            np.hstack([part / (part.var(axis=0).sum() ** 0.5 or 1) for part in parts])
            if len(parts) > 1
            else self.smooth
        )

    @property
    def smooth(self) -> Float64[np.ndarray, "sample cell"]:
        return self.samples if self.noise_free is None else self.noise_free

    @cached_property
    def std(self) -> Float64[np.ndarray, " cell"]:
        return self.samples.std(axis=0) if len(self.samples) > 1 else np.full_like(self.mean, np.nan)

    def quantile(self, level: float | Sequence[float] | np.ndarray) -> Float64[np.ndarray, "*level cell"]:
        """As `np.quantile` over the samples, which are sorted only once for all calls."""
        return quantiles(self.ordered, level)

    def curve_band(self, level: float | Sequence[float] | np.ndarray = 0.9) -> Float64[np.ndarray, "2 *level cell"]:
        """The lower and upper edge of a band that holds the whole answer at once, with this chance."""
        median, low, high = self.quantile([0.5, 0.1, 0.9])
        offsets = self.samples - median
        # Each side is measured in its own reach, so that a skewed answer has a skewed band.
        least = LEAST_REACH * self.std + 1e-12 * np.abs(median) + 1e-300
        down, up = np.maximum(median - low, least), np.maximum(high - median, least)
        farthest = quantiles(np.sort(np.maximum(offsets / up, offsets / -down).max(axis=1))[:, None], level)
        edges, start = np.stack([median - farthest * down, median + farthest * up]), 0
        for name, points in self.at.items() if self.solutions else ():
            cells = edges[..., start : (start := start + len(points))]
            cells[:] = self.solutions[name].variable.bounded(cells)
        return edges

    def observe(self, expression: str) -> Observable:
        """The distribution of one number of the solution, such as "max(u)", or the chance of "max(u) > 85"."""
        variables = {name: solution.variable for name, solution in self.solutions.items()}
        check_observable(expression, variables, [self.task] if self.task else [], len(self.samples) > 1)
        return observe(expression, self.solutions)

    @cached_property
    def ordered(self) -> Float64[np.ndarray, "sample cell"]:
        return np.sort(np.ascontiguousarray(self.samples.T)).T

    def __getitem__(self, name: str) -> "Prediction":
        if name not in self.at:
            raise InputError(f"'{name}' was not predicted. {suggest(name, self.at)}")
        if len(self.at) == 1:
            return self
        start = sum(len(points) for points in list(self.at.values())[: list(self.at).index(name)])
        return self.cut(slice(start, start + len(self.at[name])), {name: self.at[name]})

    def cut(self, cells: slice | Bool[np.ndarray, " cell"], at: dict[str, Points]) -> "Prediction":
        noise_free = None if self.noise_free is None else self.noise_free[:, cells]
        return replace(
            self, samples=self.samples[:, cells], at=at, noise_free=noise_free, whole=self.whole or self, later=()
        )
