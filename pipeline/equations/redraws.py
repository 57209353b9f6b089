"""Counting the draws that blow up, and finding which parameters are to blame."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from pipeline.config.problem import Problem
from pipeline.equations.draws import Attempt
from pipeline.runtime.console import counted

STANDARD_ERRORS = 3
MOST_NAMED = 3


@dataclass(frozen=True)
class Redraws:
    operators: int = 0
    solutions: int = 0
    blew_up: int = 0  # solutions, at their first draw
    replaced: int = 0  # operators

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def share(self) -> float:
        return self.blew_up / max(1, self.solutions)

    def exceeds(self, limit: float, *, complete: bool) -> bool:
        """A part of a store must pass the limit by more than chance, with an operator's pairs failing together."""
        return self.share > limit + (0 if complete else STANDARD_ERRORS * math.sqrt(limit / max(1, self.operators)))

    def __str__(self) -> str:
        whole = f", and {counted(self.replaced, 'operator')} with them" if self.replaced else ""
        return (
            f"{self.blew_up:,} of {self.solutions:,} draws ({100 * self.share:.2g}%) blew up and were redrawn{whole}. "
            "The data follow the priors only where the solution is finite and accepted."
        )


def name_culprits(problem: Problem, attempts: Sequence[Attempt]) -> str:
    """Sentences on which parameters set the failed draws apart, and on what to do."""
    failed = np.concatenate([tried.failed.ravel() for tried in attempts])
    summaries = [dict(_summaries(problem, tried)) for tried in attempts]
    columns = {name: np.concatenate([summary[name] for summary in summaries]) for name in summaries[0]}
    cuts = sorted((_best_cut(name, values, failed) for name, values in columns.items()), reverse=True)
    named = [words for gain, words in cuts[:MOST_NAMED] if gain > max(0.01, cuts[0][0] / 4)]
    if named:
        found = f"At fault: {'; '.join(named)}."
    else:
        first = failed.argmax()
        example = ", ".join(f"{name} = {values[first]:.4g}" for name, values in list(columns.items())[:12])
        found = f"No parameter stands out. One failed draw has {example or 'no parameters'}."
    causes = sorted({cause for tried in attempts for cause in tried.instances.causes})[:MOST_NAMED]
    return "\n".join([f"{found} Narrow the priors, or mend the cause:", *causes])


def _summaries(problem: Problem, tried: Attempt) -> Iterator[tuple[str, Float[np.ndarray, " instance"]]]:
    for name in problem.operator | problem.pair:
        is_field = problem.variables_drawn[name].coordinates
        for text in [f"{extreme}({name})" for extreme in ("max", "min")] if is_field else [name]:
            yield text, tried.instances.rows(text)


def _best_cut(name: str, values: Float[np.ndarray, " draw"], failed: Bool[np.ndarray, " draw"]) -> tuple[float, str]:
    """The share of the failures' variance that one threshold on the value, or on its size, explains."""
    best = (0.0, "")
    if failed.all() or not failed.any():
        return best
    for label, measured, handicap in ((name, values, 1), (f"abs({name})", np.abs(values), 0.9)):
        for threshold in np.unique(np.quantile(measured, np.linspace(0.01, 0.99, 99), method="lower")):
            if (above := measured > threshold).any():
                low, high = failed[~above].mean(), failed[above].mean()
                gain = handicap * above.var() * (high - low) ** 2 / failed.var()
                side = f"{label} {'above' if high > low else 'up to'} {threshold:.3g}"
                best = max(best, (gain, f"{side} ({max(low, high):.0%} fail there, {min(low, high):.0%} elsewhere)"))
    return best
