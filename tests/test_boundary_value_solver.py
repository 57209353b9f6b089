import numpy as np
import pytest
from scipy.integrate import solve_bvp

from benchmarks.poisson_posterior import zero_boundary_solutions
from pipeline.equations.kernels import newton
from tests.equations import axis, orders, solved


def solution(residual, left, right, points=101, pair=None, **settings):
    equation = {"kind": "boundary_value", "unknown": "u", "residual": residual, "left": left, "right": right}
    return solved({"x": axis(0, 1, points)}, equation | settings, pair=pair or {})


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_poisson_matches_a_banded_solve_in_any_units(scale):
    found = solution("-u_xx - k", 0.3 * scale, -0.7 * scale, pair={"k": f"{scale}*softplus(gp(1, 0.5))"})
    expected = zero_boundary_solutions(found["k"]) + scale * np.linspace(0.3, -0.7, 101)
    np.testing.assert_allclose(found["u"], expected, atol=1e-9 * scale)


@pytest.mark.parametrize(
    ("left", "right"),
    [(0, "sin(3)"), ({"slope": 3}, "sin(3)"), ({"slope": "3 + u"}, {"slope": "3*cos(3*x) + sin(3*x)^3 - u^3"})],
    ids=["values", "a slope", "slopes that depend on u"],
)
def test_second_order_on_a_manufactured_nonlinear_problem(left, right):
    residual = "-u_xx + u*u_x + u^3 - (9*sin(3*x) + 3*sin(3*x)*cos(3*x) + sin(3*x)^3)"
    found = [solution(residual, left, right, points, guess="x*(1 - x)") for points in (161, 321, 641)]
    errors = [np.abs(one["u"] - np.sin(3 * one["x"])).max() for one in found]
    np.testing.assert_allclose(orders(errors), newton.ORDER, atol=0.05)


@pytest.mark.parametrize("peak", [0, 3], ids=["lower branch", "upper branch"])
def test_bratu_matches_scipy_on_the_branch_of_the_guess(peak):
    x = np.linspace(0, 1, 801)
    guess = 4 * peak * np.stack([x * (1 - x), 1 - 2 * x])
    theirs = solve_bvp(lambda _, y: np.stack([y[1], -2 * np.exp(y[0])]), lambda a, b: [a[0], b[0]], x, guess, tol=1e-8)
    ours = solution("u_xx + c*exp(u)", 0, 0, 801, {"c": 2}, guess=f"{4 * peak}*x*(1 - x)")["u"][0]
    np.testing.assert_allclose(ours, theirs.sol(x)[0], atol=2e-5 if peak else 2e-6)
    assert (ours.max() > 2) == bool(peak)


def test_bratu_fails_openly_where_it_has_no_solution():
    assert np.isnan(solution("u_xx + c*exp(u)", 0, 0, pair={"c": 5})["u"]).all()


def test_a_sphere_with_its_singular_centre():
    found = solution("u_xx + 2*u_x/x - 4*u", {"slope": 0}, 1, 201)
    np.testing.assert_allclose(found["u"][0, 1:], np.sinh(2 * found["x"][1:]) / found["x"][1:] / np.sinh(2), atol=2e-5)


def test_damping_rescues_steps_that_overflow_and_matches_scipy():
    x = np.linspace(0, 1, 2001)
    guess = np.stack([np.arcsinh(2e4) * np.tanh(40 * x), 0 * x])
    theirs = solve_bvp(
        lambda _, y: np.stack([y[1], np.sinh(y[0]) - 2e4]), lambda a, b: [a[0], b[1]], x, guess, max_nodes=10**5
    )
    assert theirs.success
    ours = solution("u_xx - sinh(u) + 2e4", 0, {"slope": 0}, 2001)["u"][0]
    np.testing.assert_allclose(ours, theirs.sol(x)[0], atol=3e-3)


@pytest.mark.parametrize("unit", [1e-8, 1, 1e8])
def test_saturating_uptake_stays_on_the_near_side_of_its_pole_in_any_units(unit):
    x = np.linspace(0, 1, 401)
    theirs = solve_bvp(
        lambda _, y: np.stack([y[1], 10 * y[0] / (0.02 + y[0])]),
        lambda a, b: [a[1], b[0] - 1],
        x,
        np.zeros((2, 401)),
        tol=1e-6,
        max_nodes=10**5,
    )
    ours = solution("u_xx - 10*unit*u/(0.02*unit + u)", {"slope": 0}, "unit", 401, {"unit": unit})["u"][0]
    assert ours.min() > 0
    np.testing.assert_allclose(ours / unit, theirs.sol(x)[0], atol=1e-5)


def test_a_source_far_above_the_end_values_is_not_lost_in_rounding():
    found = solution("-u_xx - k", 1e-12, 0, pair={"k": 1e6})
    np.testing.assert_allclose(found["u"][0], 5e5 * found["x"] * (1 - found["x"]), atol=1e-3)


def test_a_layer_that_the_grid_cannot_hold_fails_rather_than_zigzags():
    coarse, fine = (solution("0.002*u_xx - u_x", 1, 0, points) for points in (101, 2001))
    assert np.isnan(coarse["u"]).all()
    np.testing.assert_allclose(fine["u"][0], -np.expm1(500 * (fine["x"] - 1)), atol=3e-3)
