"""The report's first lines: whether to believe the answers, in plain words."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from pipeline.runtime.console import counted

# A 90% band passes within this much of its level, or within its own sampling error.
COVERAGE_TOLERANCE = 0.04
STANDARD_ERRORS = 2
FEWEST_QUESTIONS = 30
FEWEST_OWN_PAIRS = 5
QUOTED = 6
FEWEST_SAMPLES = 64


@dataclass(frozen=True)
class Verdict:
    tone: Literal["good", "caution", "bad", "plain"]
    headline: str
    details: list[str]


def judge_scores(scores: Mapping[str, Mapping[str, Any]], where: str, own_pairs: bool = False) -> Verdict:
    """From each QoI variable's figures. The variable whose bands fare worst decides."""
    details = [_describe(name, figures, where) for name, figures in scores.items()]
    if any(figures["coverage_90"] is None for figures in scores.values()):
        return Verdict(
            "plain",
            "These predictions have no error bars.",
            [*details, "ICON gives one answer, and GenICON needs at least two samples."],
        )
    if min(figures["questions"] for figures in scores.values()) < (FEWEST_OWN_PAIRS if own_pairs else FEWEST_QUESTIONS):
        few, mend = (
            ("pairs", f"Judging the bands takes {FEWEST_OWN_PAIRS} pairs or more.")
            if own_pairs
            else ("operators", "Use more operators.")
        )
        return Verdict("caution", f"Too few {few} were held out to judge the error bars.", [*details, mend])
    excess = [
        (figures["coverage_90"] - 0.9)
        / max(COVERAGE_TOLERANCE, STANDARD_ERRORS * figures["coverage_90_standard_error"])
        for figures in scores.values()
    ]
    if min(excess) < -1:
        return Verdict(
            "bad",
            "The error bars are too narrow.",
            [*details, "Do not rely on them. Train for longer, draw more samples, or use genicon calibrate."],
        )
    if max(excess) > 1:
        return Verdict("caution", "The error bars are safe, but wider than they need be.", details)
    return Verdict("good", "The error bars hold.", details)


def _at_last_step(name: str, by_step: Mapping[int, Mapping[str, Any]]) -> str:
    """The last whose truth is known."""
    figures = by_step[step := max(by_step)]
    bands = "" if (held := figures["coverage_90"]) is None else f", and the 90% band holds {held:.1%} of the truth"
    return f"At step {step}, {name} is off by {figures['mean_absolute_error']:.3g} on average{bands}."


def judge(
    metrics: Mapping[str, Any],
    doubts: Counter[str],
    validation: Mapping[str, Mapping[str, Any]],
    samples: int,
    own_pairs: bool = False,
) -> Verdict:
    """Where the truth is unknown, the model's scores at the end of its training stand in."""
    if metrics["scores"]:
        where = "of your pairs, each predicted from the others" if own_pairs else "operators that the model never saw"
        verdict = judge_scores(metrics["scores"], where, own_pairs)
        verdict.details.extend(_beside_exact(name, figures) for name, figures in metrics["exact_posterior"].items())
        verdict.details.extend(_at_last_step(name, rows) for name, rows in metrics["by_step"].items())
    else:
        answered = f"{counted(metrics['questions'], 'question')} answered."
        unknown = "The table gives no truth to compare with, so this is how the model did on simulated data."
        if 1 < samples < FEWEST_SAMPLES:
            mend = f"Bands from {samples} samples are too narrow. Use --samples {FEWEST_SAMPLES} or more."
            verdict = Verdict("caution", f"{answered} The error bars rest on too few samples.", [mend])
        elif validation and samples > 1:
            past = judge_scores(validation, "held-out operators")
            verdict = Verdict(
                past.tone,
                f"{answered} In simulation, {past.headline[0].lower()}{past.headline[1:]}",
                [unknown, *past.details],
            )
        else:
            verdict = Verdict(
                "plain", f"{answered} These predictions have no error bars." if samples == 1 else answered, []
            )
    if not doubts:
        return verdict
    share = f"{doubts.total():,} of {counted(metrics['questions'], 'answer')}"
    if metrics["questions"] == 1:
        share = "this answer"
    reasons = [f"Not trusted, in {counted(count, 'answer')}: {reason}." for reason, count in doubts.most_common(3)]
    if metrics["scores"] and doubts.total() <= 0.02 * metrics["questions"]:
        return Verdict(verdict.tone, verdict.headline, [*verdict.details, *reasons])
    return Verdict(
        "bad",
        f"Do not trust {share}.",
        [*reasons, "The summary marks each such answer. Wrong units are a common cause.", *verdict.details],
    )


def quoted(observables: Sequence[Mapping[str, Any]]) -> list[str]:
    """The first rows of the observables, as lines of text."""
    lines = []
    for row in observables[:QUOTED]:
        parts = [f"chance {row['chance']}"] if row["chance"] else []
        parts += [] if row["mean"] is None else [f"mean {row['mean']:.3g}"]
        parts += [] if row["q05"] is None else [f"90% range {row['q05']:.3g} to {row['q95']:.3g}"]
        lines.append(f"Prompt {row['prompt']!r}, pair {row['pair']!r}: {row['expression']}: {'; '.join(parts)}.")
    return lines


def _beside_exact(name: str, figures: Mapping[str, Any]) -> str:
    if figures["crps_ratio"] is None:
        return f"The demos settle {name} exactly, so all of this error is the model's own."
    ratio = (
        f"The CRPS of {name} is {figures['crps_ratio']:.3f} times that of the exact posterior, which no method can beat"
    )
    if figures["spread"] is None:
        return f"{ratio}."
    return f"{ratio}. Its spread is {figures['spread']:.3g}, and the exact one {figures['exact_spread']:.3g}."


def _describe(name: str, figures: Mapping[str, Any], where: str) -> str:
    size = f" ({figures['relative_error']:.1%} of its typical size)" if figures["relative_error"] is not None else ""
    off_by = f"off by {figures['mean_absolute_error']:.3g} on average{size}"
    error = f"On {figures['questions']:,} {where}, the predicted {name} was {off_by}"
    if figures["coverage_90"] is None:
        return f"{error}."
    margin = STANDARD_ERRORS * figures["coverage_90_standard_error"]
    return f"{error}, and the 90% band held the truth at {figures['coverage_90']:.1%} of points (± {margin:.1%})."
