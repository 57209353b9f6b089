import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from genicon_models.prediction import Prediction

X = np.linspace(0, 1, 20)[:, None]


def sobol_normals(seed, columns):
    return special.ndtri(stats.qmc.Sobol(columns, rng=seed).random(256))


@given(st.integers(0, 2**32), st.floats(0.58, 0.9))
def test_with_two_peaks_it_lies_on_the_higher(seed, share):
    normals = sobol_normals(seed, 3)
    signs = np.where(normals[:, :1] < special.ndtri(share), 1, -1)
    samples = 300 + signs * np.sin(3 * X.T) + 0.03 * (normals[:, 1:2] + normals[:, 2:] * X.T)
    np.testing.assert_allclose(Prediction(samples, {"u": X}).mode, 300 + np.sin(3 * X[:, 0]), atol=0.03)


@given(st.integers(0, 2**32), st.integers(1, 6))
def test_with_one_even_peak_it_is_the_mean(seed, terms):
    prediction = Prediction(sobol_normals(seed, terms) @ np.cos(3 * X * np.arange(terms)).T, {"u": X})
    np.testing.assert_allclose(prediction.mode, prediction.mean, atol=1e-12)


def test_with_a_skewed_peak_it_is_near_the_true_mode():
    prediction = Prediction(np.exp(sobol_normals(0, 1)), {"u": X[:1]})
    assert prediction.mode[0] == pytest.approx(np.exp(-1), abs=0.12)


def test_variables_keep_to_one_peak_whatever_their_units():
    normals = sobol_normals(0, 3)
    signs = np.where(normals[:, 0] < 0.3, 1, -1)
    # In its own units the second variable would decide alone, and it has one peak.
    samples = np.stack([1e-3 * signs, 1 + 0.1 * signs + normals[:, 2]], axis=1)
    prediction = Prediction(samples, {"a": X[:1], "b": X[:1]})
    assert prediction["a"].mode[0] == pytest.approx(1e-3)
    assert prediction["b"].mode[0] == pytest.approx(prediction.mode[1])


def test_a_scalars_peaks_are_found_beside_a_function():
    normals = sobol_normals(0, 2)
    samples = np.hstack([np.where(normals[:, :1] < 0.5, 1.0, -1.0), normals[:, 1:] * X.T])
    assert Prediction(samples, {"s": X[:1], "u": X})["s"].mode == pytest.approx(1)


@pytest.mark.parametrize("count", [1, 2, 3, 7])
def test_few_samples_or_equal_ones_still_have_a_mode(count):
    assert Prediction(np.full((count, 20), 2.0), {"u": X}).mode == pytest.approx(2)
    samples = np.random.default_rng(0).random((count, 20))
    assert (samples.min(axis=0) <= Prediction(samples, {"u": X}).mode + 1e-12).all()
