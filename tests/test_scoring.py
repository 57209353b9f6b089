from collections import Counter
from functools import reduce
from operator import add

import numpy as np
import pytest
from scipy import stats

from genicon_models import InputError
from genicon_models.prediction import Prediction
from genicon_models.prompts import Question, Reading
from pipeline.report.verdict import judge, judge_scores
from pipeline.scoring.metrics import Scores
from pipeline.scoring.observables import choose_observables, observe
from pipeline.tables.prompts import Posed

NORMAL = stats.norm.ppf((np.arange(200) + 0.5) / 200)[:, None]
ASKED = Posed("p", "1", [], Question({}, "forward", {}))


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


def test_the_chance_of_passing_a_limit(poisson_model):
    prediction = Prediction(NORMAL + np.array([0.0, 1.0]), {"u": np.array([[0.0], [1.0]])})
    texts = choose_observables(["max(u) > 2", "mean(u*x)", "min(u) > 99"], poisson_model.spec, ["u"])
    passing, moment, never = observe(poisson_model.spec, texts, [ASKED], [prediction]).to_pylist()
    assert (passing["probability"], passing["mean"], passing["q95"]) == pytest.approx(
        (stats.norm.sf(1), 1, 2.645), abs=0.025
    )
    assert (moment["probability"], moment["mean"], moment["std"]) == (
        None,
        pytest.approx(0.5),
        pytest.approx(0.5, rel=0.01),
    )
    assert never["probability"] == 0 < never["monte_carlo_error"]


@pytest.mark.parametrize("text", ["u > 1", "max(k) > 1", "1 > 0", "max(u", "max(u) > normal(0, 1)"])
def test_an_observable_is_one_number_of_the_prediction(poisson_model, text):
    with pytest.raises(InputError, match="--exceed"):
        choose_observables([text], poisson_model.spec, ["u"])


def test_an_undefined_quantity_is_not_counted_as_within_the_limit(poisson_model):
    prediction = Prediction(NORMAL, {"u": np.zeros((1, 1))})
    with pytest.raises(InputError, match="undefined for some samples"):
        observe(poisson_model.spec, ["max(log(u)) > -1"], [ASKED], [prediction])


def test_past_calibration_does_not_vouch_for_a_few_samples():
    tones = [judge({"scores": {}, "questions": 1}, Counter(), {"u": figures()}, samples).tone for samples in (4, 256)]
    assert tones == ["caution", "good"]


def test_a_limit_that_a_half_finished_run_has_passed_is_certain(poisson_model):
    begun = Posed("p", "1", [], Question({"u": Reading(np.zeros((1, 1)), np.array([9.0]))}, "forward", {}))
    table = observe(poisson_model.spec, ["max(u) > 8"], [begun], [Prediction(NORMAL, {"u": np.ones((1, 1))})])
    assert table["probability"].to_pylist() == [1]
