"""Section 5.3: Table 2 and Figure 7, with Theorem 4.2 and equation 32."""

from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Float64
from scipy.interpolate import CubicSpline

from genicon_models.prediction import Prediction
from genicon_models.prompts import Pair, Question, Reading
from pipeline.reproduction.recipes import NOISES
from pipeline.reproduction.results import Picture, Row, Study, crps_rows, within
from pipeline.reproduction.trials import DEMOS, SAMPLES, Setting, Trial
from pipeline.runtime.console import counted
from pipeline.scoring.distance import Distance
from pipeline.tables.prompts import Posed

POINTS = np.linspace(0, 1, 25)[:, None]
PUBLISHED = {"": 0.119, "_050": 0.0617, "_025": 0.029}
SPREAD_TOLERANCE = 0.02
CRPS_TARGET = (None, 1.003)
# How far apart the two means may lie, as a share of the predictive spread.
MEANS_APART = 0.1


def table_2(setting: Setting) -> Study:
    rows, pictures = [], []
    for ending, sigma in NOISES.items():
        model = f"poisson_noisy{ending}"
        trial = setting.trial(model)
        for demos in (DEMOS, 1):
            figures, label = _beside_exact(setting, trial, demos, model), f"σ = {sigma}, {counted(demos, 'demo')}"
            published = PUBLISHED[ending] if demos == DEMOS else None
            rows += _rows(label, figures, published, within(SPREAD_TOLERANCE, figures["exact_spread"]), CRPS_TARGET)
        pictures.append(_figure_7(setting, model, f"GenICON, σ = {sigma}", f"Samples spread by {PUBLISHED[ending]}."))
    pictures.append(_figure_7(setting, "poisson_noisy_icon", "ICON, σ = 0.1", "One curve, with no spread."))
    method = (
        f"−u″ = k, with one random offset on each curve. {setting.operators:,} operators, 25 evenly spaced points and "
        f"{SAMPLES:,} samples. σ̂ is the root of the mean variance. The exact spread is about σ√(1 + 1/n) for n demos, "
        "not σ. The CRPS ratio is ours over the exact posterior's, so 1 is the limit. The fair estimator assumes "
        f"independent samples, and flatters our quasi-random ones by up to {1 / SAMPLES:g}, so both are given."
    )
    return Study("Table 2 and Figure 7: the spread of the samples", method, rows, pictures)


def table_2_with_little_data(setting: Setting) -> Study:
    rows = []
    for ending, sigma in NOISES.items():
        model = f"poisson_noisy{ending}_small"
        figures = _beside_exact(setting, setting.trial(model), DEMOS, model)
        rows += _rows(f"σ = {sigma}", figures, PUBLISHED[ending], None, None)
    return Study("Table 2 at the paper's data size", "Trained on 1,000 pairs: 100 operators with 10 each.", rows)


def equation_32(setting: Setting) -> Study:
    figures = _beside_exact(setting, setting.trial("poisson_noisy_kl"), DEMOS, "poisson_noisy_kl")
    as_close = within(PUBLISHED[""] / figures["exact_spread"] - 1, figures["exact_spread"])
    method = "The compact network, trained against a critic on the Lipschitz-regularised KL divergence. Five demos."
    return Study(
        "Equation 32: the paper's own objective", method, _rows("σ = 0.1", figures, PUBLISHED[""], as_close, None)
    )


def theorem_4_2(setting: Setting) -> Study:
    trial, models = setting.trial("poisson_noisy"), ("poisson_noisy", "poisson_noisy_icon")
    posed = list(map(_thinned, trial.posed))
    generative, icon = (np.array([answer.mean for answer in setting.answers(model, posed)]) for model in models)
    means, deviations = np.transpose([(exact.mean, exact.std) for exact in map(trial.exact, trial.posed)], (1, 0, 2))
    exact, variance = _at_points(means), np.square(deviations).mean()

    def apart(first: Float64[np.ndarray, "prompt point"], second: Float64[np.ndarray, "prompt point"]) -> float:
        return float(np.sqrt(np.square(first - second).mean() / variance))

    rows = [
        Row("GenICON's mean from ICON", "equal in the limit", apart(generative, icon), 0, ".1%", (None, MEANS_APART)),
        Row("GenICON's mean from the exact one", None, apart(generative, exact), 0, ".1%"),
        Row("ICON from the exact mean", None, apart(icon, exact), 0, ".1%"),
    ]
    method = "Two models, trained apart at σ = 0.1. RMS distances, as shares of the exact spread with five demos."
    return Study("Theorem 4.2: GenICON's mean is ICON", method, rows)


def _rows(
    label: str,
    figures: dict[str, Any],
    published: float | None,
    spread_target: tuple[float, float] | None,
    crps_target: tuple[None, float] | None,
) -> list[Row]:
    return [
        Row(f"{label}: σ̂", published, figures["spread"], figures["exact_spread"], ".4f", spread_target),
        *crps_rows(f"{label}: ", figures, crps_target),
    ]


def _beside_exact(setting: Setting, trial: Trial, demos: int, model: str) -> dict[str, Any]:
    """The model sees 25 points of each curve, and the exact posterior all of them."""
    posed = trial.with_demos(demos)
    exact = (Prediction(_at_points(trial.exact(one).samples), {"u": POINTS}) for one in posed)
    return Distance.over(setting.answers(model, list(map(_thinned, posed))), exact)


def _thinned(posed: Posed) -> Posed:
    def thin(pair: Pair) -> Pair:
        return {name: Reading(POINTS, _at_points(seen.values)) for name, seen in pair.items()}

    question = Question(thin(posed.question.given), posed.question.task, {"u": POINTS})
    return replace(posed, demos=list(map(thin, posed.demos)), question=question, truth=None)


def _at_points(curves: Float64[np.ndarray, "*curves grid"]) -> Float64[np.ndarray, "*curves point"]:
    return curves @ _spline_weights(curves.shape[-1])


@cache
def _spline_weights(grid: int) -> Float64[np.ndarray, "grid point"]:
    return CubicSpline(np.linspace(0, 1, grid), np.eye(grid))(POINTS[:, 0]).T


def _figure_7(setting: Setting, model: str, label: str, paper: str) -> Picture:
    example = setting.example(model, u0=-0.38746364, u1=-0.14212306)
    return Picture(f"Figure 7: {label}", paper, setting.picture(model, example))
