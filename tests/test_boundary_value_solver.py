import numpy as np
import pytest
from scipy.integrate import solve_bvp

from benchmarks.poisson_posterior import draw_sources, zero_boundary_solutions
from pipeline.config.problem import Axis, BoundaryValue
from pipeline.equations import newton
from pipeline.equations.solvers import Instances, solve


def solution(residual, left, right, points=101, **fields):
    axis = Axis.model_validate({"from": 0, "to": 1, "points": points})
    values = {name: np.reshape(value, (1, 1, -1)) for name, value in {"x": axis.values, **fields}.items()}
    equation = BoundaryValue(kind="boundary_value", unknown="u", residual=residual, left=left, right=right)
    return solve(equation, Instances((1, 1), {"x": axis}, values))[0, 0]


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_poisson_matches_a_banded_solve_in_any_units(scale):
    k = scale * draw_sources(1, np.random.default_rng(0))
    expected = zero_boundary_solutions(k)[0] + scale * np.linspace(0.3, -0.7, 101)
    np.testing.assert_allclose(solution("-u_xx - k", 0.3 * scale, -0.7 * scale, k=k), expected, atol=1e-9 * scale)


def test_second_order_on_a_manufactured_nonlinear_problem():
    residual = "-u_xx + u*u_x + u^3 - (9*sin(3*x) + 3*sin(3*x)*cos(3*x) + sin(3*x)^3)"
    errors = [np.abs(solution(residual, 0, "sin(3)", n) - np.sin(3 * np.linspace(0, 1, n))).max() for n in (21, 41, 81)]
    np.testing.assert_allclose(-np.diff(np.log2(errors)), newton.ORDER, atol=0.05)


def test_bratu_matches_scipy_and_fails_openly_where_it_has_no_solution():
    x = np.linspace(0, 1, 401)
    theirs = solve_bvp(
        lambda _, y: np.stack([y[1], -2 * np.exp(y[0])]), lambda a, b: [a[0], b[0]], x, np.zeros((2, 401)), tol=1e-8
    )
    np.testing.assert_allclose(solution("u_xx + c*exp(u)", 0, 0, 401, c=2.0), theirs.sol(x)[0], atol=2e-6)
    assert np.isnan(solution("u_xx + c*exp(u)", 0, 0, c=5.0)).all()
