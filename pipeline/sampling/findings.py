"""What a batch job learns, in a size that does not grow with the job."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from genicon_models.prediction import Prediction
from pipeline.scoring.distance import Distance, Posterior
from pipeline.scoring.metrics import Scores, Sums
from pipeline.scoring.shocks import Shocks
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import by_step

EXAMPLES = 3
OBSERVABLES = 12
# The fields that add up, with the kind of their values.
SUMS: dict[str, type] = {
    **dict.fromkeys(["scores", "by_demos", "by_step", "by_member"], Scores),
    "to_exact": Distance,
    "shocks": Shocks,
}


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
    by_step: dict[tuple[str, int], Scores] = field(default_factory=dict)
    by_member: dict[tuple[str, int], Scores] = field(default_factory=dict)  # of a mixture, and by demos
    shocks: dict[str, Shocks] = field(default_factory=dict)

    def add(self, posed: Posed, prediction: Prediction) -> None:
        scores = score(posed, prediction)
        example = Example(posed, prediction, sum(one.crps for one in scores.values()))
        doubts = Counter([prediction.reason] if prediction.reason else [])
        self.merge(Findings(1, doubts, scores, {}, [example], example if scores else None))
        if posed.later_truths:
            for step, one, answer in by_step([posed], [prediction]):
                found = scores if step == 1 else score(one, answer)
                _accumulate(self.by_step, {(name, step): each for name, each in found.items()})

    def add_shocks(self, posed: Posed, prediction: Prediction) -> None:
        """For whole curves in the order of their grid."""
        for name, truth in (posed.truth or {}).items():
            if len((variable := prediction.solutions[name].variable).axes) == 1 and not np.isnan(truth).any():
                _accumulate(self.shocks, {name: Shocks.of(prediction[name], truth, variable.periodic)})

    def add_with_fewer_demos(self, posed: Posed, prediction: Prediction) -> None:
        for name, scores in score(posed, prediction).items():
            _accumulate(self.by_demos, {(name, len(posed.demos)): scores})
            if posed.member:
                _accumulate(self.by_member, {(posed.member, len(posed.demos)): scores})

    def add_exact(self, prediction: Prediction, exact: Prediction) -> None:
        _accumulate(self.to_exact, {name: Distance.of(prediction[name], exact[name]) for name in exact.at})

    def draw_beside(self, posterior: Posterior) -> None:
        """Give each example its exact posterior."""
        self.examples = [replace(example, exact=posterior(example.posed)) for example in self.examples]
        self.worst = self.worst and replace(self.worst, exact=posterior(self.worst.posed))

    def merge(self, other: "Findings") -> None:
        self.questions += other.questions
        self.doubts += other.doubts
        for kind in SUMS:
            _accumulate(getattr(self, kind), getattr(other, kind))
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
        return {
            "questions": self.questions,
            "untrusted": self.doubts.total(),
            "scores": {name: scores.figures() for name, scores in self.scores.items()},
            "by_demos": _nested(self.by_demos),
            "by_step": _nested(self.by_step),
            "by_member": _nested(self.by_member),
            "shocks": {name: shocks.figures() for name, shocks in self.shocks.items()},
            "exact_posterior": {name: distance.figures() for name, distance in self.to_exact.items()},
        }


def score(posed: Posed, prediction: Prediction) -> dict[str, Scores]:
    truths = (posed.truth or {}).items()
    return {name: Scores.of(prediction[name], truth) for name, truth in truths if not np.isnan(truth).all()}


def _nested(totals: Mapping[tuple[str, int], Scores]) -> dict[str, dict[int, Any]]:
    nested: dict[str, dict[int, Any]] = {}
    for name, count in sorted(totals, key=lambda key: key[1]):
        nested.setdefault(name, {})[count] = totals[name, count].figures()
    return nested


def _accumulate[Key, Summed: Sums](totals: dict[Key, Summed], more: Mapping[Key, Summed]) -> None:
    for key, scores in more.items():
        totals[key] = totals[key] + scores if key in totals else scores
