import re
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from genicon_models import InputError, load
from genicon_models.observables import observe
from genicon_models.prompts import Reading
from genicon_models.solution import Solution
from genicon_models.spec import Axis, Variable
from tests.helpers import stored_pairs

X = np.linspace(0, 2, 41)
LINE = Variable(axes=(Axis(name="x", grid=tuple(X)),))
NORMAL = stats.norm.ppf((np.arange(400) + 0.5) / 400)
# u = z + x², with z standard normal.
PARABOLA = Solution(variable=LINE, nodes=4, functions=NORMAL[:, None] + X**2)


@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("max(u)", NORMAL + 4),
        ("mean(u)", NORMAL + 4 / 3),
        ("integral(u*x, x)", 2 * NORMAL + 4),
        ("at(u, x=0.33) - min(u)", 0 * NORMAL + 0.33**2),
        ("max(diff(u, x))", 0 * NORMAL + 4),
        ("at(antiderivative(u, x), x=1)", NORMAL + 1 / 3),
    ],
)
def test_an_expression_has_its_exact_value_in_each_sample(text, exact):
    np.testing.assert_allclose(observe(text, {"u": PARABOLA}).values, exact, atol=3e-3)


def test_an_integral_goes_all_round_a_ring_and_over_two_coordinates():
    ring = Axis(name="x", grid=tuple(np.arange(8) / 8), period=1.0)
    plane = Variable(axes=(ring, Axis(name="y", grid=(0.0, 0.5, 2.0))))
    x, y = plane.grid.T
    solution = {"u": Solution(variable=plane, nodes=2, functions=(np.cos(2 * np.pi * x) + y)[None])}
    assert observe("integral(integral(u, x), y)", solution).mean == pytest.approx(2)
    assert observe("at(u, x=0.5, y=1.2)", solution).mean == pytest.approx(0.2)


def test_the_chance_of_passing_a_limit():
    passing = observe("max(u) > 5", {"u": PARABOLA})
    assert (passing.probability, passing.mean, passing.quantile(0.95)) == pytest.approx(
        (stats.norm.sf(1), 4, 5.645), abs=0.02
    )
    assert passing.chance == "15.8% ± 1.8%"


def test_no_hit_is_never_a_chance_of_zero():
    never, always = (observe(f"max(u) > {limit}", {"u": PARABOLA}) for limit in (99, -99))
    assert (never.hits, never.probability, never.chance) == (0, 3 / 400, "below 3/400")
    assert always.chance == "above 1 - 3/400"


def test_a_limit_that_a_half_finished_run_has_passed_is_certain():
    begun = replace(PARABOLA, measured=Reading(np.array([[0.123]]), np.array([9.0])))
    assert observe("max(u) > 8.9", {"u": begun}).probability == 1


def test_a_point_between_grid_points_has_its_whole_noise():
    noisy = replace(PARABOLA, functions=np.zeros((400, 41)), scatter=np.ones((400, 41)), noise_key=(0,))
    assert observe("at(u, x=0.125)", {"u": noisy}).std == pytest.approx(1, abs=0.03)
    assert observe("max(u) > 3", {"u": noisy}).probability == pytest.approx(1 - stats.norm.cdf(3) ** 41, abs=0.025)


def test_an_undefined_quantity_is_not_counted_as_within_the_limit():
    with pytest.raises(InputError, match="undefined for some samples"):
        observe("max(log(u)) > -1", {"u": PARABOLA})


@pytest.fixture(scope="module")
def ask(poisson_store):
    *demos, last = stored_pairs(poisson_store, "forward", 3)
    return lambda **options: load("pretrained:poisson_noisy").sample(demos, {"k": last["k"]}, **options)


def test_the_whole_grid_counts_wherever_the_answer_was_asked_for(ask):
    whole, one_point = ask(), ask(at=[0.25])
    np.testing.assert_allclose(one_point.observe("max(u)").values, whole.samples.max(axis=1))
    np.testing.assert_allclose(whole.observe("at(u, x=0.25)").values, one_point.samples[:, 0])
    assert whole.observe("max(u)/max(k)").std > 0


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u > 1", "write one number"),
        ("max(k) > 1", "write one number"),
        ("1 > 0", "write one number"),
        ("max(u", "brackets"),
        ("max(u) > normal(0, 1)", "normal() cannot be used"),
        ("u(0.5) > 1", "at(u, x=0.5)"),
        ("at(u, x=3)", "outside the model's domain"),
        ("max(v)", "'v' is not defined"),
    ],
)
def test_an_observable_is_one_number_of_the_prediction(ask, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        ask(samples=4).observe(text)
