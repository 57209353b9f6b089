"""Posteriors that are far from normal: section 5.4 with its Figure 8, and our problem with two peaks."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Float64

from genicon_models.prediction import Prediction
from pipeline.reproduction.pictures import curves_picture
from pipeline.reproduction.results import Picture, Row, Study, crps_rows
from pipeline.reproduction.trials import DEMO_COUNTS, Setting, Trial
from pipeline.scoring.distance import Distance
from pipeline.scoring.posteriors import poisson_bulge
from pipeline.tables.prompts import Posed

BOUNDARY, PEAKS = "poisson_random_boundary", "poisson_two_peaks"
SWEPT_SHARE = 0.25
ENDS = ("spread at x = 0", "spread at x = 1", "error at x = 0", "error at x = 1")
WHOLE = ("physical consistency", "error of the mean")


def figure_8(setting: Setting) -> Study:
    trial = setting.trial(BOUNDARY)
    ours = _boundary_figures(trial, trial.posed, setting.answers(BOUNDARY, trial.posed))
    distance = Distance.over(setting.answers(BOUNDARY, trial.posed), map(trial.exact, trial.posed))
    exact = _boundary_figures(trial, trial.posed, map(trial.exact, trial.posed))
    rows = [
        *crps_rows("", distance, (None, 1.005)),
        Row("Spread at x = 0", "low", ours[ENDS[0]], 0, ".1e", (None, 1e-3)),
        Row("Spread at x = 1", "high", ours[ENDS[1]], exact[ENDS[1]], ".4f"),
        Row("Physical consistency", None, ours[WHOLE[0]], 0, ".1e", (None, 2e-4)),
    ]
    example, fewer = setting.example(BOUNDARY, u0=-0.4764, u_r=0.3894), setting.trial(BOUNDARY, share=SWEPT_SHARE)
    sweep = [fewer.with_demos(count) for count in DEMO_COUNTS]
    by_demos = [
        [_boundary_figures(fewer, posed, setting.answers(BOUNDARY, posed)) for posed in sweep],
        [_boundary_figures(fewer, posed, map(fewer.exact, posed)) for posed in sweep],
    ]

    def against_demos(names: Sequence[str]) -> bytes:
        ours, exact = ({name: [figures[name] for figures in side] for name in names} for side in by_demos)
        return curves_picture("demos", DEMO_COUNTS, ours, exact)

    pictures = [
        Picture("Figure 8a: samples", "They agree at x = 0 and vary at x = 1.", setting.picture(BOUNDARY, example)),
        Picture(
            "Figure 8b: the two ends",
            "Errors fall with more demos. Samples stay diverse at x = 1.",
            against_demos(ENDS),
        ),
        Picture("Figure 8c: whole curves", "Both errors fall with more demos, and level off.", against_demos(WHOLE)),
    ]
    method = (
        f"−u″ = k, where the right end wanders by ±0.1 between solutions. {trial.operators:,} operators, five demos. "
        "Physical consistency is the mean distance of a sample from the solution with that sample's own ends."
    )
    return Study("Figure 8: a random boundary value", method, rows, pictures)


def two_peaks(setting: Setting) -> Study:
    trial = setting.trial(PEAKS)
    chance, signs = trial.experiment.constants["chance_up"], []
    for posed, answer in zip(trial.posed, setting.answers(PEAKS, trial.posed), strict=True):
        bulge = poisson_bulge(trial.experiment, posed)
        signs.append(_off_line(np.vstack([answer.mode, answer.mean, answer.samples])) @ bulge / (bulge @ bulge))
    mode, mean, samples = np.split(np.array(signs), [1, 2], axis=1)
    rows = [
        Row("Samples on the upper peak", None, (samples > 0.5).mean(), chance, ".1%", (chance - 0.05, chance + 0.05)),
        Row(
            "Samples on the lower peak",
            None,
            (samples < -0.5).mean(),
            1 - chance,
            ".1%",
            (0.95 - chance, 1.05 - chance),
        ),
        Row("Samples between them", None, (np.abs(samples) <= 0.5).mean(), 0, ".2%", (None, 0.02)),
        Row("The mode's distance from the upper peak", None, np.abs(mode - 1).mean() / 2, 0, ".2%"),
        Row("The mean's distance from it", None, np.abs(mean - 1).mean() / 2, 1 - chance, ".2%"),
        *crps_rows("", Distance.over(setting.answers(PEAKS, trial.posed), map(trial.exact, trial.posed)), None),
    ]
    method = (
        f"−u″ = ±k, with a sign for each solution that no demo reveals. {trial.operators:,} operators with five demos. "
        "“Between” is the middle half of the gap from one peak to the other, and distances are shares of that gap."
    )
    picture = Picture("Samples, mean and mode", "Not in the paper.", setting.picture(PEAKS, setting.example(PEAKS)))
    return Study("Two peaks", method, rows, [picture])


def _boundary_figures(trial: Trial, posed: Sequence[Posed], answers: Iterable[Prediction]) -> dict[str, float]:
    rows = []
    for one, answer in zip(posed, answers, strict=True):
        assert one.truth is not None
        error = np.abs(answer.mean - one.truth["u"])
        consistency = np.abs(_off_line(answer.samples) - poisson_bulge(trial.experiment, one)).mean()
        rows.append([*answer.std[[0, -1]] ** 2, *error[[0, -1]], consistency, error.mean()])
    means = np.mean(rows, axis=0)
    return dict(zip(ENDS + WHOLE, [*np.sqrt(means[:2]), *means[2:]], strict=True))


def _off_line(curves: Float64[np.ndarray, "curve point"]) -> Float64[np.ndarray, "curve point"]:
    return curves - np.linspace(curves[:, 0], curves[:, -1], curves.shape[1], axis=1)
