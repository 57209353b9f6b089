from collections import Counter
from functools import cache, reduce
from operator import add

import numpy as np
import pytest
from scipy import stats

from genicon_models.noise import point_noise
from genicon_models.prediction import Prediction
from genicon_models.spec import Variable
from pipeline.report.verdict import judge, judge_scores
from pipeline.scoring.conformal import least_factor, needed_factors
from pipeline.scoring.metrics import Scores

NORMAL = stats.norm.ppf((np.arange(200) + 0.5) / 200)[:, None]


def figures(bias=0.0, width=1.0, questions=600):
    samples = np.tile(bias + width * NORMAL, 4)
    truths = np.random.default_rng(0).normal(size=(questions, 4))
    return reduce(add, (Scores.of(Prediction(samples, {}), truth) for truth in truths)).figures()


def test_exact_samples_get_the_exact_scores():
    exact = figures()
    assert exact["crps"] == pytest.approx(1 / np.sqrt(np.pi), rel=0.03)
    assert exact["mean_absolute_error"] == pytest.approx(np.sqrt(2 / np.pi), rel=0.03)
    assert (exact["rmse"], exact["spread"], exact["relative_error"]) == pytest.approx((1, 1, 1), rel=0.03)
    assert list(exact["coverage"].values()) == pytest.approx(list(map(float, exact["coverage"])), abs=0.025)
    assert exact["coverage_90_standard_error"] == pytest.approx(np.sqrt(0.9 * 0.1 / 2400), rel=0.15)
    assert exact["rank_histogram"] == pytest.approx([1 / 16] * 16, abs=0.015)
    assert judge_scores({"u": exact}, "operators").headline == "The error bars hold."


@pytest.mark.parametrize(
    ("bias", "width", "headline"), [(0.8, 1, "too narrow"), (0, 0.7, "too narrow"), (0, 1.5, "wider than")]
)
def test_biased_narrow_and_wide_samples_are_caught(bias, width, headline):
    wrong = figures(bias, width)
    assert wrong["crps"] > figures()["crps"]
    assert np.abs(np.array(wrong["rank_histogram"]) - 1 / 16).max() > 0.04
    assert headline in judge_scores({"u": wrong}, "operators").headline


def test_a_handful_of_operators_earns_no_verdict():
    assert "Too few" in judge_scores({"u": figures(questions=5)}, "operators").headline


def test_one_sample_has_an_error_and_no_spread():
    single = Scores.of(Prediction(np.array([[1.0, 3.0]]), {}), np.array([2.0, 0.0])).figures()
    assert (single["crps"], single["spread"], single["coverage_90"], single["rank_histogram"]) == (2, None, None, None)


def test_past_calibration_does_not_vouch_for_a_few_samples():
    tones = [judge({"scores": {}, "questions": 1}, Counter(), {"u": figures()}, samples).tone for samples in (4, 256)]
    assert tones == ["caution", "good"]


# A curve of four points whose errors are correlated, as those of a smooth function are.
ROOT = np.linalg.cholesky(0.8 ** np.abs(np.arange(4)[:, None] - np.arange(4)))


@cache
def curve_figures(bias=0.0, width=1.0, mixing=True):
    random, scores = np.random.default_rng(0), []
    for size in np.tile([0.3, 1.5, 6], 300):
        samples = bias + width * random.normal(size=(256, 4)) @ (ROOT.T if mixing else np.eye(4))
        scores.append(Scores.of(Prediction(size * samples, {}), size * ROOT @ random.normal(size=4)))
    return reduce(add, scores).figures()


def test_exact_curves_pass_every_diagnostic():
    exact = curve_figures()
    first, second = np.random.default_rng(1).normal(size=(2, 200_000, 4)) @ ROOT.T
    # Half the mean distance between two draws, for each root point, at the mean size.
    assert exact["energy_score"] == pytest.approx(np.linalg.norm(first - second, axis=1).mean() / 2 / 2 * 2.6, rel=0.05)
    assert list(exact["curve_coverage"].values()) == pytest.approx(list(map(float, exact["curve_coverage"])), abs=0.04)
    assert exact["spread_over_error"] == pytest.approx(1, abs=0.06)
    assert [row["spread"] for row in exact["spread_against_error"]] == pytest.approx([0.3, 1.5, 6], rel=0.02)
    assert [row["rmse"] for row in exact["spread_against_error"]] == pytest.approx([0.3, 1.5, 6], rel=0.08)


@pytest.mark.parametrize(("bias", "width"), [(1, 1), (0, 0.5), (0, 2)])
def test_biased_narrow_and_wide_curves_fail_every_diagnostic(bias, width):
    wrong, exact = curve_figures(bias, width), curve_figures()
    assert min(wrong[score] / exact[score] for score in ("crps", "energy_score")) > 1.05
    assert min(abs(wrong[share] - 0.9) for share in ("coverage_90", "curve_coverage_90")) > 0.07
    assert abs(wrong["spread_over_error"] - 1) > 0.2
    assert min(abs(row["spread"] / row["rmse"] - 1) for row in wrong["spread_against_error"]) > 0.2


def test_only_whole_curves_show_a_wrong_correlation():
    wrong, exact = curve_figures(mixing=False), curve_figures()
    assert wrong["coverage_90"] == pytest.approx(0.9, abs=0.025)
    assert wrong["curve_coverage"]["0.5"] > 0.6
    assert wrong["energy_score"] > exact["energy_score"]


def test_a_band_holds_a_long_curve_of_noisy_points():
    samples, points = (
        point_noise(256, np.arange(300.0)[:, None], (0,)),
        np.random.default_rng(0).normal(size=(2000, 300)),
    )
    low, high = Prediction(samples, {}).curve_band(0.9)
    assert ((low <= points) & (points <= high)).all(axis=1).mean() == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize("width", [0.4, 1, 2.5])
def test_the_conformal_factor_undoes_a_wrong_width(width):
    prediction, truths = (
        Prediction(np.tile(7 + width * NORMAL, 4), {}),
        np.random.default_rng(0).normal(7, size=(800, 4)),
    )
    factor = least_factor([needed_factors(prediction, truth, Variable()) for truth in truths])
    assert factor * width == pytest.approx(1, abs=0.05)


def test_conformal_bands_hold_on_average_from_few_operators():
    prediction, random = Prediction(NORMAL, {}), np.random.default_rng(0)
    factors = [
        least_factor([needed_factors(prediction, truth, Variable()) for truth in random.normal(size=(24, 1))])
        for _ in range(300)
    ]
    assert 0.9 <= np.mean(2 * stats.norm.cdf(np.array(factors) * prediction.quantile(0.95)) - 1) < 0.94
