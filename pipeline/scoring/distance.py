"""How far predictions are from the exact posterior predictive, as sums that can be added up."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import Any, Self

import numpy as np
from jaxtyping import Float64

from genicon_models.prediction import Prediction
from pipeline.scoring.metrics import Sums
from pipeline.tables.prompts import Posed

# For a held-out question with at least one demo.
Posterior = Callable[[Posed], Prediction]


@dataclass(frozen=True)
class Distance(Sums):
    """Each CRPS is an expectation over truths from the exact posterior, so no one truth adds noise to it."""

    questions: int
    crps: float
    fair_crps: float
    exact_crps: float
    variance: float
    exact_variance: float
    squared_offset: float

    @classmethod
    def of(cls, prediction: Prediction, exact: Prediction) -> Self:
        own, other = (_summed_gaps(each.ordered) for each in (prediction, exact))
        both = np.sort(np.concatenate([prediction.ordered, exact.ordered]).T).T
        count, exact_count = len(prediction.samples), len(exact.samples)
        across = (_summed_gaps(both) - own - other) / (count * exact_count)
        return cls(
            questions=1,
            # Of the samples as they are. The fair estimator assumes independent ones, and would flatter ours.
            crps=across - own / count**2,
            fair_crps=across - own / (count * max(1, count - 1)),
            exact_crps=other / exact_count**2,
            variance=np.square(prediction.std).mean(),
            exact_variance=np.square(exact.std).mean(),
            squared_offset=np.square(prediction.mean - exact.mean).mean(),
        )

    @classmethod
    def over(cls, predictions: Iterable[Prediction], exact: Iterable[Prediction]) -> dict[str, Any]:
        """The figures of many questions."""
        return reduce(add, map(cls.of, predictions, exact, strict=True)).figures()

    def figures(self) -> dict[str, Any]:
        """The ratio is None where the exact posterior is certain, and the spread for a deterministic model."""
        count = self.questions
        return {
            "questions": count,
            "crps": float(self.crps / count),
            "exact_crps": float(self.exact_crps / count),
            "crps_ratio": float(self.crps / self.exact_crps) if self.exact_crps > 0 else None,
            "fair_crps_ratio": float(self.fair_crps / self.exact_crps) if self.exact_crps > 0 else None,
            "spread": float(np.sqrt(self.variance / count)) if np.isfinite(self.variance) else None,
            "exact_spread": float(np.sqrt(self.exact_variance / count)),
            "mean_offset": float(np.sqrt(self.squared_offset / count)),
        }


def _summed_gaps(ordered: Float64[np.ndarray, "sample cell"]) -> float:
    """|a − b| summed over every two samples, and averaged over the cells."""
    below = np.arange(1, len(ordered))
    return float((below * below[::-1] @ np.diff(ordered, axis=0)).mean())
