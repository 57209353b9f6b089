"""Accuracy and calibration, as sums that can be added up across questions and workers."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from jaxtyping import Float64

from genicon_models.prediction import Prediction

LEVELS = np.array([0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95])
NINETY = 8
RANK_BINS = 16
# Points are sorted by their predicted spread into this many octaves, around 1.
OCTAVES = 80
LEAST_SHARE_OF_POINTS = 0.02


class Sums:
    """Each field is a sum over questions, of that question's mean over its points."""

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(mine + theirs for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class Scores(Sums):
    questions: int
    absolute_error: float
    absolute_truth: float
    squared_error: float
    relative_l2: float
    variance: float
    crps: float
    covered: Float64[np.ndarray, " level"]
    covered_squared: Float64[np.ndarray, " level"]
    ranks: Float64[np.ndarray, " bin"]
    energy: float
    curve_covered: Float64[np.ndarray, " level"]
    # For each octave of spread: its share of the points, and their summed variance and squared error.
    by_spread: Float64[np.ndarray, "3 octave"]

    @classmethod
    def of(cls, prediction: Prediction, truth: Float64[np.ndarray, " cell"]) -> Self:
        import scoringrules  # slow to import, and needed only where the truth is known

        if not (known := ~np.isnan(truth)).all():
            prediction, truth = prediction.cut(known, {}), truth[known]
        edges = prediction.curve_band(LEVELS)
        error = prediction.mean - truth
        low, high = prediction.quantile(0.5 - LEVELS / 2), prediction.quantile(0.5 + LEVELS / 2)
        covered = np.where(np.isnan(low), np.nan, (low <= truth) & (truth <= high)).mean(axis=1)
        # Of the samples as they are. The fair estimator assumes independent ones, and would flatter ours.
        with scoringrules.config_context(numba=False):  # compiling would take longer than most reports
            crps = scoringrules.crps_ensemble(truth, prediction.ordered.T, estimator="qd", sorted_ensemble=True)
            # In time linear in the samples, from each one's distance to the next. Quasi-random neighbours are
            # unusually far apart, so they are shuffled.
            shuffled = np.random.default_rng(0).permutation(prediction.samples)
            energy = scoringrules.es_ensemble(truth, shuffled, estimator="akr")
        octave = (np.frexp(np.nan_to_num(prediction.std))[1] + OCTAVES // 2).clip(0, OCTAVES - 1)
        return cls(
            questions=1,
            absolute_error=np.abs(error).mean(),
            absolute_truth=np.abs(truth).mean(),
            squared_error=np.square(error).mean(),
            relative_l2=ratio(float(np.linalg.norm(error)), float(np.linalg.norm(truth))),
            variance=np.square(prediction.std).mean(),
            crps=np.mean(crps),
            covered=covered,
            covered_squared=covered**2,
            ranks=_rank_shares(prediction.samples, truth),
            energy=float(energy) / len(truth) ** 0.5,
            curve_covered=((edges[0] <= truth) & (truth <= edges[1])).all(axis=1).astype(float),
            by_spread=np.stack([np.bincount(octave, each, OCTAVES) for each in (None, prediction.std**2, error**2)])
            / len(truth),
        )

    def figures(self) -> dict[str, Any]:
        """The means, ready for JSON. Those that need a spread are None for a deterministic model."""
        count, spread = self.questions, bool(np.isfinite(self.variance))
        coverage = self.covered / count
        # The points of one curve rise and fall together, so questions are what is counted.
        doubt = np.sqrt((self.covered_squared / count - coverage**2).clip(0) / max(count - 1, 1))
        numbers = {
            "mean_absolute_error": self.absolute_error / count,
            "relative_error": ratio(self.absolute_error, self.absolute_truth),
            "relative_l2": self.relative_l2 / count,
            "rmse": np.sqrt(self.squared_error / count),
            "spread": np.sqrt(self.variance / count),
            "crps": self.crps / count,
            "energy_score": self.energy / count,
            "spread_over_error": np.sqrt(ratio(self.variance, self.squared_error)),
            "curve_coverage_90": self.curve_covered[NINETY] / count if spread else np.nan,
            "coverage_90": coverage[NINETY],
            "coverage_90_standard_error": doubt[NINETY],
        }
        return {
            "questions": count,
            **{name: float(value) if np.isfinite(value) else None for name, value in numbers.items()},
            "coverage": dict(zip(map(str, LEVELS), coverage.tolist(), strict=True)) if spread else None,
            "curve_coverage": dict(zip(map(str, LEVELS), (self.curve_covered / count).tolist(), strict=True))
            if spread
            else None,
            "spread_against_error": [
                {"share": share / count, "spread": (variance / share) ** 0.5, "rmse": (squared / share) ** 0.5}
                for share, variance, squared in self.by_spread.T.tolist()
                if share >= LEAST_SHARE_OF_POINTS * count
            ]
            if spread
            else None,
            "rank_histogram": (self.ranks / count).tolist() if spread else None,
        }


def ratio(part: float, whole: float) -> float:
    return part / whole if whole else np.nan


def _rank_shares(
    samples: Float64[np.ndarray, "sample cell"], truth: Float64[np.ndarray, " cell"]
) -> Float64[np.ndarray, " bin"]:
    """Each rank is spread over the bins it overlaps, so that calibration looks flat for any number of samples."""
    ranks = len(samples) + 1
    start, end = (samples < truth).sum(axis=0) / ranks, ((samples <= truth).sum(axis=0) + 1) / ranks
    edges = np.linspace(0, 1, RANK_BINS + 1)[:, None]
    return np.diff(((edges - start) / (end - start)).clip(0, 1).mean(axis=1))
