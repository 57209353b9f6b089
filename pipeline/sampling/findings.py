"""What a batch job learns, in a size that does not grow with the job."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from genicon_models.prediction import Prediction
from pipeline.scoring.distance import Distance, Posterior
from pipeline.scoring.metrics import Scores, Sums
from pipeline.tables.prompts import Posed

EXAMPLES = 3
OBSERVABLES = 12


@dataclass(frozen=True)
class Example:
    posed: Posed
    prediction: Prediction
    crps: float = 0.0
    exact: Prediction | None = None


@dataclass
class Findings:
    questions: int = 0
    doubts: Counter[str] = field(default_factory=Counter)
    scores: dict[str, Scores] = field(default_factory=dict)
    by_demos: dict[tuple[str, int], Scores] = field(default_factory=dict)
    examples: list[Example] = field(default_factory=list)
    worst: Example | None = None
    observables: list[dict[str, Any]] = field(default_factory=list)
    to_exact: dict[str, Distance] = field(default_factory=dict)

    def add(self, posed: Posed, prediction: Prediction) -> None:
        scores = score(posed, prediction)
        example = Example(posed, prediction, sum(one.crps for one in scores.values()))
        doubts = Counter([prediction.reason] if prediction.reason else [])
        self.merge(Findings(1, doubts, scores, {}, [example], example if scores else None))

    def add_with_fewer_demos(self, posed: Posed, prediction: Prediction) -> None:
        _accumulate(self.by_demos, {(name, len(posed.demos)): one for name, one in score(posed, prediction).items()})

    def add_exact(self, prediction: Prediction, exact: Prediction) -> None:
        _accumulate(self.to_exact, {name: Distance.of(prediction[name], exact[name]) for name in exact.at})

    def draw_beside(self, posterior: Posterior) -> None:
        """Give each example its exact posterior."""
        self.examples = [replace(example, exact=posterior(example.posed)) for example in self.examples]
        self.worst = self.worst and replace(self.worst, exact=posterior(self.worst.posed))

    def merge(self, other: "Findings") -> None:
        self.questions += other.questions
        self.doubts += other.doubts
        _accumulate(self.scores, other.scores)
        _accumulate(self.by_demos, other.by_demos)
        _accumulate(self.to_exact, other.to_exact)
        self.examples = (self.examples + other.examples)[:EXAMPLES]
        self.observables = (self.observables + other.observables)[:OBSERVABLES]
        self.worst = max(filter(None, [self.worst, other.worst]), key=lambda example: example.crps, default=None)

    def would_quote(self, other: "Findings") -> bool:
        """Whether merging would keep any of the other's examples or observables."""
        return bool(
            (other.examples and len(self.examples) < EXAMPLES)
            or (other.observables and len(self.observables) < OBSERVABLES)
            or (other.worst and (not self.worst or other.worst.crps > self.worst.crps))
        )

    def metrics(self) -> dict[str, Any]:
        by_demos: dict[str, dict[int, Any]] = {}
        for (name, demos), scores in sorted(self.by_demos.items()):
            by_demos.setdefault(name, {})[demos] = scores.figures()
        return {
            "questions": self.questions,
            "untrusted": self.doubts.total(),
            "scores": {name: scores.figures() for name, scores in self.scores.items()},
            "by_demos": by_demos,
            "exact_posterior": {name: distance.figures() for name, distance in self.to_exact.items()},
        }


def score(posed: Posed, prediction: Prediction) -> dict[str, Scores]:
    truths = (posed.truth or {}).items()
    return {name: Scores.of(prediction[name], truth) for name, truth in truths if not np.isnan(truth).all()}


def _accumulate[Key, Summed: Sums](totals: dict[Key, Summed], more: Mapping[Key, Summed]) -> None:
    for key, scores in more.items():
        totals[key] = totals[key] + scores if key in totals else scores
