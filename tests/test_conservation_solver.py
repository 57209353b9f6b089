import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from genicon_models import InputError
from pipeline.config.grid import Axis
from pipeline.config.loading import load_experiment
from pipeline.equations.instances import Instances
from pipeline.equations.kernels import ring
from pipeline.equations.solvers.conservation_law import ConservationLaw
from tests.equations import drawn
from tests.helpers import reference_file

CUBIC = "((a*u + b)*u + c)*u"


def evolve(initial, abc, until, frames=2, dtype=np.float32, **settings):
    """From (trajectory, cell) to (trajectory, frame, cell), on a ring of length 1."""
    initial = np.atleast_2d(initial)
    grid = {
        "t": Axis.model_validate({"from": 0, "to": until, "points": frames}),
        "x": Axis.model_validate({"from": 0, "to": 1, "points": initial.shape[1], "periodic": True}),
    }
    values = {name: np.reshape(value, (-1, 1, 1, 1)) for name, value in zip("abc", abc, strict=True)}
    equation = ConservationLaw(kind="conservation_law", unknown="u", flux=CUBIC, initial="start", **settings)
    instances = Instances((len(initial), 1), grid, values | {"start": initial[:, None, None]})
    return equation.solve(instances, dtype)["u"][:, 0]


def centres(cells):
    return (np.arange(cells) + 0.5) / cells


def test_matches_the_authors_solver_at_their_step():
    reference = np.load(reference_file("weno_cubic.npz"))
    theirs = reference["u"].reshape(36, 6, 100)
    ours = evolve(theirs[:, 0], reference["abc"].repeat(6, axis=0).T, 0.5, 6, time_step=5e-4)
    assert np.abs(ours - theirs).max() < 1e-4


def test_agrees_with_pyclaw():
    theirs = np.load(reference_file("pyclaw_burgers.npz"))["u"]
    ours = evolve(np.sin(2 * np.pi * centres(500)) + 0.5, (0, 0.5, 0), 0.5)[0, -1]
    # The reference is itself 8e-4 from exact.
    assert np.abs(ours - theirs).mean() < 1.5e-3


def burgers_averages(cells, time):
    """Exact cell averages before the shock forms, by characteristics and Gauss quadrature."""
    nodes, weights = np.polynomial.legendre.leggauss(6)
    x = centres(cells)[:, None] + nodes / (2 * cells)

    def start(y):
        return 0.5 + 0.5 * np.sin(2 * np.pi * y)

    return optimize.newton(lambda u: u - start(x - u * time), start(x), tol=1e-14, maxiter=200) @ weights / 2


def test_fifth_order_in_space():
    sizes = np.array([80, 160, 320, 640])
    errors = [
        np.abs(
            evolve(burgers_averages(n, 0), (0, 0.5, 0), 0.1, dtype=np.float64, time_step=1e-4)[0, -1]
            - burgers_averages(n, 0.1)
        ).mean()
        for n in sizes
    ]
    assert -np.polyfit(np.log(sizes), np.log(errors), 1)[0] > ring.ORDER - 0.2


def riemann(flux, left, right, ratio):
    """Osher's formula for the entropy solution at x/t, which holds for any flux."""
    states = np.linspace(left, right, 4001)
    return states[(np.sign(right - left) * (flux(states) - ratio[:, None] * states)).argmin(axis=1)]


@pytest.mark.parametrize(
    ("abc", "inside", "outside"),
    [((0, 0.5, 0), 1.0, -0.5), ((0, -0.5, 0.3), 0.2, 1.0), ((1 / 3, 0, 0), 1.0, -1.0)],
    ids=["burgers", "concave", "compound waves"],
)
def test_converges_to_exact_riemann_solutions(abc, inside, outside):
    def flux(u):
        return np.polyval([*abc, 0], u)

    errors = []
    for cells in (400, 1600):
        x = centres(cells)
        exact = np.where(
            x < 0.5,
            riemann(flux, outside, inside, (x - 0.25) / 0.15),
            riemann(flux, inside, outside, (x - 0.75) / 0.15),
        )
        errors.append(
            np.abs(evolve(np.where(np.abs(x - 0.5) < 0.25, inside, outside), abc, 0.15)[0, -1] - exact).mean()
        )
    assert errors[1] < 4e-3
    assert errors[1] < errors[0] / 2.5


@given(st.integers(0, 2**32), st.integers(5, 130))
def test_conserves_mass_and_commutes_with_shifts(seed, cells):
    random = np.random.default_rng(seed)
    initial, abc = random.normal() + np.sin(2 * np.pi * (centres(cells) + random.random())), random.uniform(-1, 1, 3)
    plain, shifted = evolve([initial, np.roll(initial, 3)], abc, 0.5, 6)
    np.testing.assert_allclose(plain.mean(axis=1, dtype=float), initial.mean(), atol=1e-5)
    np.testing.assert_allclose(shifted, np.roll(plain, 3, axis=1), atol=1e-5)


def test_a_trajectory_does_not_depend_on_the_one_before():
    wave = np.sin(2 * np.pi * centres(50))
    after_a_failure = evolve([1e3 * wave, wave], (1, 0, 0), 0.1, time_step=1e-3)
    assert not np.isfinite(after_a_failure[0, -1]).any()
    np.testing.assert_array_equal(after_a_failure[1], evolve(wave, (1, 0, 0), 0.1, time_step=1e-3)[0])


def test_a_warm_up_is_the_same_as_an_earlier_start():
    wave, steps = np.sin(2 * np.pi * centres(50)), {"time_step": 1e-3, "wave_range": (-2, 2)}
    whole, warmed = evolve(wave, (1, 0, 0), 0.2, 3, **steps), evolve(wave, (1, 0, 0), 0.1, warm_up=0.1, **steps)
    np.testing.assert_array_equal(warmed, whole[:, 1:])
    assert np.abs(whole - evolve(wave, (1, 0, 0), 0.2, 3, time_step=1e-3)).max() > 0.01


def test_a_drawn_function_is_the_same_flux_as_its_formula():
    sizes = {"grid.t": {"from": 0, "to": 0.2, "points": 3}, "simulate.pairs": 1}
    priors = {"a": "uniform(-0.3, 0.3)", "b": "uniform(-1, 1)", "c": "uniform(-1, 1)", "f": CUBIC.replace("u", "v")}
    as_function, as_formula = (
        drawn(load_experiment("conservation_any_flux", sizes | {"operator": priors, "equation.flux": flux}))["u"]
        for flux in ("at(f, v=u)", CUBIC)
    )
    assert np.abs(as_function - as_formula).mean() < 1e-5


@pytest.mark.parametrize("flux", ["at(start, v=u)", "at(2*f, v=u)", "at(f, t=u)"])
def test_only_a_named_function_of_one_coordinate_can_be_a_flux(flux):
    with pytest.raises(InputError, match="takes the name of a function of"):
        load_experiment("conservation_any_flux", {"equation.flux": flux})
