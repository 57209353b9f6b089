"""Section 5.1: Table 1 and Figure 4."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

from genicon_models.prompts import Reading
from pipeline.reproduction.pictures import curves_picture
from pipeline.reproduction.results import Picture, Row, Study
from pipeline.reproduction.trials import Setting
from pipeline.sampling.findings import score
from pipeline.tables.prompts import Posed

PARAMETERS = {"ode": 2, "ode_nonidentifiable": 3}
# By task, the problem trained on, and the problem tested on.
PUBLISHED = {
    ("forward", "ode", "ode_nonidentifiable"): 5.66e-4,
    ("forward", "ode", "ode"): 9.00e-4,
    ("forward", "ode_nonidentifiable", "ode_nonidentifiable"): 8.19e-4,
    ("forward", "ode_nonidentifiable", "ode"): 1.51e-3,
    ("inverse", "ode", "ode_nonidentifiable"): 1.55e-3,
    ("inverse", "ode", "ode"): 1.19e-3,
    ("inverse", "ode_nonidentifiable", "ode_nonidentifiable"): 9.10e-4,
    ("inverse", "ode_nonidentifiable", "ode"): 9.44e-4,
}
# A few operators hold much of the error, so this table takes more of them than the others.
MORE_OPERATORS = 4
SAMPLES = 128
LENGTHS = (3, 5, 10, 20, 30, 40, 50)
COVERAGE = (0.85, 0.97)


def table_1(setting: Setting) -> Study:
    rows, posed = [], {}
    for (task, trained, tested), published in PUBLISHED.items():
        if (task, tested) not in posed:
            posed[task, tested] = setting.trial(f"{tested}_{task}", task, MORE_OPERATORS).posed
        error = _figures(setting, f"{trained}_{task}", posed[task, tested])["relative_error"]
        label = f"{task.capitalize()}: trained on {PARAMETERS[trained]} parameters, tested on {PARAMETERS[tested]}"
        rows.append(Row(label, published, error, 0, ".2e", (None, published / 2)))
    method = (
        "u′ = γ₁cu + γ₂, and the same equation with γ₁ split into two parameters that no data can tell apart. The mean "
        f"|error| over the mean |truth|, on {MORE_OPERATORS * setting.operators:,} operators with five demos."
    )
    return Study("Table 1: an ODE, forward and inverse", method, rows)


def figure_4(setting: Setting) -> Study:
    posed = setting.trial("ode_forward").posed
    scores = [_figures(setting, "ode_forward", [_cut_short(one, length) for one in posed]) for length in LENGTHS]
    rows = []
    for length, figures in zip(LENGTHS, scores, strict=True):
        rows.append(Row(f"{length} points: relative error", None, figures["relative_error"], 0, ".2e"))
        rows.append(
            Row(f"{length} points: truths in the 90% band", None, figures["coverage_90"], None, ".1%", COVERAGE)
        )
    example, pictures = setting.example("ode_forward", gamma1=1.04696604, gamma2=0.07126787), []
    for part, length, paper in (("a", 50, "lies on the truth"), ("b", 3, "is called accurate")):
        svg = setting.picture("ode_forward", example, "t", _cut_short(example.posed[0], length))
        pictures.append(
            Picture(f"Figure 4{part}: one demo of {length} points", f"The prediction {paper}. It has no band.", svg)
        )
    ours = {name: [figures[key] for figures in scores] for name, key in (("RMS error", "rmse"), ("spread", "spread"))}
    svg = curves_picture("points in the demo", LENGTHS, ours, dict.fromkeys(ours, (0.0,)))
    pictures.append(Picture("Error against the demo's length", "No figures are given.", svg))
    method = (
        f"One demo, cut to its first points; as in the paper, c has one point fewer than u. {setting.operators:,} "
        "operators. In exact arithmetic three points settle the operator, through the fourth digit of their "
        "differences. Our models do not take readings to be that exact, and their bands say so."
    )
    return Study("Figure 4: a short demo", method, rows, pictures)


def _cut_short(posed: Posed, length: int) -> Posed:
    kept = {"u": length, "c": length - 1, "u0": 1}
    demo = {name: Reading(*(part[: kept[name]] for part in seen)) for name, seen in posed.demos[0].items()}
    return replace(posed, demos=[demo])


def _figures(setting: Setting, model: str, posed: Sequence[Posed]) -> dict[str, Any]:
    answers = zip(posed, setting.answers(model, posed, SAMPLES), strict=True)
    return reduce(add, (scores for answered in answers for scores in score(*answered).values())).figures()
