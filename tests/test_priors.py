import numpy as np
import pytest
from scipy import stats
from scipy.spatial.distance import cdist

from benchmarks.poisson_posterior import zero_boundary_solutions
from genicon_models import InputError
from pipeline.config.loading import load_experiment
from tests import equations
from tests.equations import axis, solved

ANY = {"kind": "closed_form", "solutions": {"u": 0}}


def drawn(conf, blocks, overrides=None):
    return equations.drawn(load_experiment(conf, overrides), blocks)


@pytest.fixture(scope="module")
def poisson():
    return drawn("poisson_noisy", 12)


def test_operators_are_uniform_independent_and_never_repeated(poisson):
    assert stats.kstest(poisson["u0"], stats.uniform(-1, 2).cdf).pvalue > 0.01
    assert stats.pearsonr(poisson["u0"], poisson["u1"]).pvalue > 0.01
    assert len(np.unique(poisson["k"][:, 0], axis=0)) == len(poisson["k"])


def test_the_source_is_the_softplus_of_the_stated_process(poisson):
    x = np.linspace(0, 1, 101)
    expected = np.exp(-(np.subtract.outer(x, x) ** 2) / (2 * 0.5**2))
    np.testing.assert_allclose(np.cov(np.log(np.expm1(poisson["k"])).reshape(-1, 101).T), expected, atol=0.03)


def test_each_curve_is_the_solution_plus_one_normal_offset(poisson):
    lines = np.linspace(poisson["u0"], poisson["u1"], 101, axis=1).repeat(16, axis=0)
    offsets = poisson["u"].reshape(-1, 101) - zero_boundary_solutions(poisson["k"].reshape(-1, 101)) - lines
    assert np.ptp(offsets, axis=1).max() < 1e-6
    assert stats.kstest(offsets[:, 0], stats.norm(0, 0.1).cdf).pvalue > 0.01


def test_the_periodic_process_has_the_stated_covariance_and_obeys_until():
    brief = {"grid.t": {"from": 0, "to": 1e-3, "points": 2}}
    free = drawn("conservation_laws", 20, brief | {"pair.start.until": None})["u"][:, :, 0].reshape(-1, 100)
    x = np.arange(100) / 100
    np.testing.assert_allclose(np.cov(free.T), np.exp(np.cos(2 * np.pi * np.subtract.outer(x, x)) - 1), atol=0.04)
    assert np.abs(free).max() > 3 > np.abs(drawn("conservation_laws", 20, brief)["u"][:, :, 0]).max()


@pytest.mark.parametrize(
    ("prior", "law"),
    [
        ("uniform(-1, 3)", stats.uniform(-1, 4)),
        ("normal(2, 0.5)", stats.norm(2, 0.5)),
        ("log_uniform(0.01, 10)", stats.loguniform(0.01, 10)),
        ("log_normal(1, 0.3)", stats.lognorm(0.3, scale=np.e)),
        ("choice(uniform(0, 1), uniform(1, 2))", stats.uniform(0, 2)),
    ],
)
def test_a_scalar_follows_its_law(prior, law):
    assert stats.kstest(solved({"x": axis(0, 1, 2)}, ANY, 20_000, pair={"a": prior})["a"], law.cdf).pvalue > 0.01


def test_choices_are_equally_likely_and_fixed_values_stay():
    found = solved({"x": axis(0, 1, 2)}, ANY, 9000, pair={"a": "choice(-1, 0.5, 7)", "b": "fixed(2.5)"})
    values, counts = np.unique(found["a"], return_counts=True)
    assert (values.tolist(), set(found["b"])) == ([-1, 0.5, 7], {2.5})
    assert stats.chisquare(counts).pvalue > 0.01


def test_a_pairs_prior_may_depend_on_its_operators():
    found = drawn("poisson_random_boundary", 2)
    offsets = found["u1"] - found["u_r"][:, None]
    assert stats.kstest(offsets.ravel(), stats.uniform(-0.1, 0.2).cdf).pvalue > 0.01
    assert stats.pearsonr(offsets[:, 0], offsets[:, 1]).pvalue > 0.01


KERNELS = {
    "gp(2, {}, over={})": lambda d: np.exp(-(d**2) / 2),
    "matern_gp(2, {}, 0.5, over={})": lambda d: np.exp(-d),
    "matern_gp(2, {}, 1.5, over={})": lambda d: (1 + 3**0.5 * d) * np.exp(-(3**0.5) * d),
    "matern_gp(2, {}, 2.5, over={})": lambda d: (1 + 5**0.5 * d + 5 * d**2 / 3) * np.exp(-(5**0.5) * d),
}


@pytest.mark.parametrize("prior", KERNELS)
@pytest.mark.parametrize("over", ["y", "[y, x]"])
@pytest.mark.parametrize("length", ["0.4", "choice(0.4, 3)"])
def test_a_field_has_the_covariance_of_its_kernel_and_own_length(prior, over, length):
    pair = {"scale": length, "f": prior.format("scale", over)}
    found = solved({"x": axis(0, 1, 4), "y": axis(0, 2, 7)}, ANY, 60_000, pair=pair)
    points = np.array([(x, y) for x in (found["x"] if "x" in over else [0]) for y in found["y"]])
    for scale in set(found["scale"]):
        fields = found["f"][found["scale"] == scale].reshape(-1, len(points)) / 2
        np.testing.assert_allclose(np.cov(fields.T), KERNELS[prior](cdist(points, points) / scale), atol=0.03)
        assert stats.kstest(fields[:, 3], stats.norm.cdf).pvalue > 0.001


def test_stores_with_other_numbers_of_pairs_share_no_operator(poisson):
    assert not set(drawn("poisson_noisy", 2, {"simulate.pairs": 40})["u0"]) & set(poisson["u0"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"operator.u0": "uniform(1, -1)"}, "operator.u0: uniform"),
        ({"operator.u0": "log_uniform(-3, 0)"}, "not their logs"),
        ({"pair.k": "at(x, x=2)"}, "from 0 to 1"),
        ({"constants.sigma": -1}, "observe.u: normal"),
        ({"pair.k": "gp(sigma=1, length=0)"}, "pair.k: gp needs a length above 0"),
        ({"pair.k": "log(gp(sigma=1, length=1))"}, "not finite"),
        ({"pair.k": {"draw": "uniform(0, 1)", "until": "k > 2"}}, "still fails"),
        ({"equation.residual": "u_xx + 50*exp(u)"}, "finds no solution.*One failed draw has u0 = "),
    ],
)
def test_impossible_values_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        drawn("poisson_noisy", 1, overrides)
