import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from genicon_models.batch import Readings
from genicon_models.codec import Codec
from genicon_models.components import Components
from genicon_models.interpolation import stencil
from genicon_models.rounding import rounding_steps
from genicon_models.spec import Architecture, Axis, Variable

X = np.linspace(0, 1, 101)
LINE = Variable(axes=(Axis(name="x", grid=tuple(X.tolist())),))
RING = Variable(axes=(Axis(name="x", grid=tuple((np.arange(100) / 100).tolist()), period=1.0),))
CYLINDER = Variable(
    axes=(
        Axis(name="t", grid=(0.0, 0.25, 0.5, 0.75, 1.0)),
        Axis(name="x", grid=tuple((np.arange(12) / 12).tolist()), period=1.0),
    )
)


def kernel(first, second):
    return np.exp(-(np.subtract.outer(first, second) ** 2) / (2 * 0.3**2))


def fitted(variable, sample, patches, **tiling):
    shape = Architecture(generative=True, width=32, depth=1, patches=patches, max_demos=1, tiling=tiling)
    components = Components.of(variable, torch.from_numpy(sample))
    codec = Codec(variable, components.rank(patches), shape)
    codec.fit(components)
    return codec


def encode(codec, points, values):
    points = torch.tensor(np.reshape(points, (1, len(values), -1)), dtype=torch.float64)
    return codec.encode(
        Readings(
            torch.tensor(np.array([[values]])),
            torch.zeros(1, 1, dtype=torch.long),
            points,
            points[..., 0] == points[..., 0],
            points.new_zeros(1),
        )
    )


@pytest.fixture(scope="module")
def smooth():
    sample = np.random.default_rng(0).multivariate_normal(np.zeros(101), kernel(X, X), 40_000, method="eigh")
    return fitted(LINE, sample, 1)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=9))
def test_interpolation_is_exact_for_cubics(points):
    indices, weights = stencil(LINE, torch.tensor(points, dtype=torch.float64)[:, None], 4)
    cubic = np.polynomial.Polynomial([1, -2, 3, 5])
    np.testing.assert_allclose(
        (cubic(X)[indices.numpy()] * weights.numpy()).sum(-1), cubic(np.array(points)), atol=1e-12
    )


def test_interpolation_wraps_around_a_ring():
    points = torch.tensor([0.0, 0.004, 0.995, 1.0], dtype=torch.float64)
    indices, weights = stencil(RING, points[:, None], 4)
    wave = torch.sin(2 * torch.pi * torch.tensor(RING.grid[:, 0], dtype=torch.float64) + 1)
    torch.testing.assert_close(
        (wave[indices] * weights).sum(-1), torch.sin(2 * torch.pi * points + 1), atol=1e-6, rtol=0
    )


@given(st.floats(0, 1), st.floats(0.1, 0.8))
def test_interpolation_in_two_coordinates_is_exact_for_bicubics(t, x):
    indices, weights = stencil(CYLINDER, torch.tensor([t, x], dtype=torch.float64), 4)
    times, places = CYLINDER.grid[indices.numpy()].T
    assert (times**3 * (1 - places) ** 3 + places) @ weights.numpy() == pytest.approx(t**3 * (1 - x) ** 3 + x)


def test_a_few_points_give_the_gaussian_process_posterior(smooth):
    points, values = np.array([0.123, 0.5, 0.871]), np.array([1.0, -0.5, 0.3])
    exact = kernel(X, points) @ np.linalg.solve(kernel(points, points), values)
    np.testing.assert_allclose(smooth.complete(encode(smooth, points, values).coefficients)[0, 0], exact, atol=0.02)


def test_uneven_points_give_the_features_of_the_whole_curve_with_less_doubt_than_few(smooth):
    def at(points):
        return encode(smooth, points, np.sin(4 * points))

    whole, uneven, few = (
        at(X),
        at(np.r_[0, np.random.default_rng(1).random(40), 1]),
        at(np.array([0.2, 0.7])),
    )
    torch.testing.assert_close(uneven.features, whole.features, atol=2e-3, rtol=0)
    assert (whole.doubt <= uneven.doubt).all()
    assert (uneven.doubt < few.doubt).all()


@pytest.mark.parametrize(
    ("variable", "patches", "tiling"),
    [
        (LINE, 1, {}),
        (LINE, 7, {}),
        (RING, 10, {}),
        (RING, 7, {}),
        (CYLINDER, 1, {}),
        (CYLINDER, 6, {"t": 2, "x": 3}),
        (LINE, 6, {"t": 2, "x": 3}),
    ],
)
def test_decoding_undoes_encoding(variable, patches, tiling):
    sample = 300 + np.random.default_rng(0).normal(size=(2000, 30)) @ np.random.default_rng(1).normal(
        size=(30, variable.size)
    )
    codec = fitted(variable, sample, patches, **tiling)
    np.testing.assert_allclose(
        codec.decode(encode(codec, variable.grid, sample[0]).features)[0, 0] + codec.mean, sample[0], atol=1e-4
    )


def test_a_variable_that_never_varies_is_encoded_finitely():
    for level in (0.0, 5.0):
        encoding = encode(fitted(LINE, np.full((50, 101), level), 1), [0.5], [level])
        assert encoding.features.abs().max() < 1e-3
        assert encoding.doubt.isfinite().all()


@pytest.mark.parametrize(
    ("values", "step"),
    [
        ([0.91, -0.38, 0.5], 0.01),
        ([0.912, 0.0, 0.4], 0.001),
        ([1.23, 0.0456, 0.000789], 0.01),
        (np.float32([0.91, 0.37, 0.42]), 0.01),
        ([1.0, 0.9, 0.8], 0.1),
        ([0.9123456, 0.5, 0.25], 0),
        ([1, 2, 3], 0),
        ([0.5, 0.5, 0.5], 0),
        ([0, 0, 0], 0),
    ],
)
def test_rounding_is_read_off_the_digits(values, step):
    assert rounding_steps(np.array([values], dtype=float), spread=0.5) == pytest.approx([step])
