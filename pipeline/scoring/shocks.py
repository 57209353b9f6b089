"""How a prediction fares at shocks, which are a few points with most of the error."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Bool, Float64

from genicon_models.prediction import Prediction
from pipeline.scoring.metrics import Sums, ratio

# A shock is a step between two points of this many times the curve's mean step. A sine's largest is 1.6.
STEEP = 5
NEAR = 3


def steps(curves: Float64[np.ndarray, "*curves point"], periodic: bool) -> Float64[np.ndarray, "*curves point"]:
    """The size of each point's step to the next."""
    return np.abs(np.diff(curves, append=curves[..., :1] if periodic else curves[..., -1:]))


def near_shocks(truth: Float64[np.ndarray, " point"], periodic: bool) -> Bool[np.ndarray, " point"]:
    """The `NEAR` points on either side of each steep step."""
    sizes = steps(truth, periodic)
    steep = np.pad(sizes > STEEP * sizes.mean(), (NEAR, NEAR - 1), mode="wrap" if periodic else "constant")
    return np.convolve(steep, np.ones(2 * NEAR), mode="valid") > 0


@dataclass(frozen=True)
class Shocks(Sums):
    """Each array is for the points near a shock, and for the rest."""

    points: Float64[np.ndarray, " 2"]
    absolute_error: Float64[np.ndarray, " 2"]
    covered: Float64[np.ndarray, " 2"]
    variation: float
    true_variation: float

    @classmethod
    def of(cls, prediction: Prediction, truth: Float64[np.ndarray, " point"], periodic: bool) -> Self:
        near = near_shocks(truth, periodic)
        low, high = prediction.quantile([0.05, 0.95])
        covered = np.where(np.isnan(low), np.nan, (low <= truth) & (truth <= high))
        parts = (np.bincount(~near, each, 2).astype(float) for each in (None, np.abs(prediction.mean - truth), covered))
        variation = steps(prediction.samples, periodic).sum(axis=1).mean()
        return cls(next(parts), next(parts), next(parts), variation, steps(truth, periodic).sum())

    def figures(self) -> dict[str, Any]:
        numbers = {"total_variation_ratio": ratio(self.variation, self.true_variation)}
        for index, where in enumerate(("near_shocks", "elsewhere")):
            numbers[f"share_{where}"] = self.points[index] / self.points.sum()
            numbers[f"mean_absolute_error_{where}"] = ratio(self.absolute_error[index], self.points[index])
            numbers[f"coverage_90_{where}"] = ratio(self.covered[index], self.points[index])
        return {name: float(value) if np.isfinite(value) else None for name, value in numbers.items()}
