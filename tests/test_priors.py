import numpy as np
import pytest
from scipy import stats

from benchmarks.poisson_posterior import zero_boundary_solutions
from genicon_models import InputError
from pipeline.config.loading import load_experiment
from pipeline.equations.blocks import simulate_block


def drawn(conf, blocks, overrides=None):
    experiment = load_experiment(conf, overrides)
    parts = [simulate_block(experiment, block) for block in range(blocks)]
    return {name: np.concatenate([part[name] for part in parts]).astype(float) for name in parts[0]}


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


def test_stores_with_other_numbers_of_pairs_share_no_operator(poisson):
    assert not set(drawn("poisson_noisy", 2, {"simulate.pairs": 40})["u0"]) & set(poisson["u0"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"operator.u0": "uniform(1, -1)"}, "operator.u0: uniform"),
        ({"constants.sigma": -1}, "observe.u: normal"),
        ({"pair.k": "gp(sigma=1, length=0)"}, "pair.k: gp needs one fixed length"),
        ({"pair.k": "log(gp(sigma=1, length=1))"}, "not finite"),
        ({"pair.k": {"draw": "uniform(0, 1)", "until": "k > 2"}}, "still fails"),
        ({"equation.residual": "u_xx + 50*exp(u)"}, r"no finite solution was found for operator 0 \(u0 = "),
    ],
)
def test_impossible_values_are_named(overrides, message):
    with pytest.raises(InputError, match=message):
        drawn("poisson_noisy", 1, overrides)
