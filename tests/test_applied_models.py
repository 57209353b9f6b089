import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.theophylline import scores
from benchmarks.trust import fresh_prompts
from genicon_models import load
from genicon_models.prompts import Prompt
from pipeline.config.loading import load_experiment
from tests.equations import solved
from tests.helpers import reference_file


@pytest.fixture(scope="module")
def theophylline():
    return scores(reference_file("theophylline.csv"))


def test_theophylline_bands_hold_and_no_sample_is_negative(theophylline):
    assert 0.8 <= theophylline.loc["genicon", "coverage_90"] <= 0.97
    assert theophylline["least_sample"].min() >= 0


def test_a_subjects_first_points_improve_the_rest_of_its_curve(theophylline):
    blind, begun = theophylline["crps"].iloc[-2:]
    assert begun < blind


def test_the_thermal_model_follows_an_exact_step_response():
    t = np.array([0, 1.5, 3, 5, 8, 11, 15, 20, 26, 33, 41, 50, 60])

    def response(power, start):
        return 21 + 0.8 * power + (start - 21 - 0.8 * power) * np.exp(-t / 14)

    noise = np.random.default_rng(0).normal(0, 0.3, (3, len(t)))
    demos = [
        {"power": power, "ambient": 21, "start": 21, "temperature": (t, response(power, 21) + own)}
        for power, own in zip([20, 45, 60], noise, strict=True)
    ]
    prediction = load("pretrained:thermal").sample(demos, {"power": 80, "ambient": 21, "start": 30}, t, noise_free=True)
    low, high = prediction.curve_band(0.95)
    assert prediction.trusted
    assert np.abs(prediction.mean - response(80, 30)).max() < 2
    assert ((low <= response(80, 30)) & (response(80, 30) <= high)).all()
    assert prediction.observe("max(temperature) > 75").hits == 256


@pytest.fixture(scope="module", params=["thermal", "pharmacokinetics"])
def case(request):
    model = load(f"pretrained:{request.param}")
    return model, fresh_prompts(model, 8, 0, {})


@given(st.integers(0, 2**32))
def test_an_answer_and_its_trust_depend_on_no_order_batch_or_neighbour(case, seed):
    (model, posed), random = case, np.random.default_rng(seed)
    one, other, stranger = (posed[index] for index in random.permutation(8)[:3])
    # Half the time a demo of another operator puts the trust check to work.
    demos = [*one.demos[: random.integers(5)], *stranger.demos[: random.integers(2)]]
    ((alone,),) = model.answer([Prompt(demos, [one.question])], 16, 0)
    shuffled = [demos[index] for index in random.permutation(len(demos))]
    crowd = [
        Prompt(other.demos[: len(demos)], [stranger.question] * 2),
        Prompt(shuffled, [other.question, one.question]),
    ]
    together = model.answer(crowd, 16, 0)[1][1]
    np.testing.assert_allclose(together.samples, alone.samples, rtol=1e-3, atol=1e-3)
    assert together.reason == alone.reason


def test_a_process_on_listed_points_has_the_stated_correlation():
    found = solved(
        {"t": [0, 0.1, 1, 3]}, {"kind": "closed_form", "solutions": {"u": "f"}}, 4000, pair={"f": "gp(1, 1)"}
    )
    t = found["t"]
    np.testing.assert_allclose(np.cov(found["f"].T), np.exp(-((t[:, None] - t) ** 2) / 2), atol=0.06)


@pytest.mark.parametrize(
    ("conf", "changes", "message"),
    [
        ("thermal", {"grid.t": [0, 1, 5]}, "needs even points"),
        ("pharmacokinetics", {"grid.t": [0, 2, 1]}, "rising order"),
        ("pretrained:pharmacokinetics", {"grid.t.to": 72}, "a whole new list"),
        ("pharmacokinetics", {"bounds.conc": {"from": 1, "to": 0}}, "must be greater"),
        ("pharmacokinetics", {"log_above.cnoc": 1}, "Did you mean 'conc'"),
        ("pharmacokinetics", {"report.observables": ["max(cnoc)"]}, "report.observables"),
    ],
)
def test_bad_settings_are_explained(conf, changes, message):
    with pytest.raises(ValueError, match=message):
        load_experiment(conf, changes)
