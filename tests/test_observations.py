import numpy as np
import pytest
from scipy import stats

from tests.equations import axis, drawn, experiment


def observed(how):
    equation = {"kind": "closed_form", "solutions": {"u": "1 + t + 3*x"}}
    config = experiment({"t": axis(0, 1, 3), "x": axis(0, 1, 10)}, equation, observe={"u": how, "exact": "u"})
    found = drawn(config)
    return found["u"].reshape(-1, 3, 10), found["exact"].reshape(-1, 3, 10), config.has_point_noise("u")


@pytest.mark.parametrize("how", [{"noise_per_point": 0.2}, "u + normal(0, 0.2, over=[t, x])"])
def test_each_point_has_its_own_noise(how):
    u, exact, noisy = observed(how)
    assert noisy
    assert stats.kstest((u - exact).ravel(), stats.norm(0, 0.2).cdf).pvalue > 0.01
    np.testing.assert_allclose(np.corrcoef((u - exact).reshape(-1, 30).T), np.eye(30), atol=0.07)


def test_a_curve_has_one_offset():
    u, exact, noisy = observed({"noise_per_curve": 0.2})
    assert not noisy
    assert np.ptp(u - exact, axis=(1, 2)).max() < 2e-6
    assert stats.kstest((u - exact)[:, 0, 0], stats.norm(0, 0.2).cdf).pvalue > 0.01


def test_relative_noise_keeps_the_sign_and_the_mean():
    u, exact, noisy = observed({"relative_noise": 0.5})
    assert noisy
    assert stats.kstest(np.log(u / exact).ravel(), stats.norm(-0.125, 0.5).cdf).pvalue > 0.01
    assert (u / exact).mean() == pytest.approx(1, abs=0.005)


def test_subsets_are_uniform_in_size_and_place():
    u, exact, _ = observed({"points": [5, 8]})
    seen = ~np.isnan(u)
    np.testing.assert_array_equal(u[seen], exact[seen])
    sizes, counts = np.unique(seen.sum(axis=(1, 2)), return_counts=True)
    assert sizes.tolist() == [5, 6, 7, 8]
    assert min(stats.chisquare(counts).pvalue, stats.chisquare(seen.sum(axis=0).ravel()).pvalue) > 0.01


def test_sensors_along_one_coordinate_stay_in_place():
    seen = ~np.isnan(observed({"points": 4, "along": "x"})[0])
    assert (seen == seen[:, :1]).all()
    assert (seen.sum(axis=2) == 4).all()
