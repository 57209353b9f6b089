import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

from pipeline.equations.kernels.runge_kutta import METHODS
from tests.equations import axis, orders, solved

PREDATION = {"p": "p*(a - h - q)", "q": "q*(p - b)"}


def single(rate="a*c*u + b*u^2", end=1, points=11, first=1, a=1, b=0, c="0*t + 1", **settings):
    equation = {"kind": "ode", "rates": {"u": rate}, "initial": {"u": first}, **settings}
    found = solved({"t": axis(0, end, points)}, equation, constants={"a": a, "b": b}, pair={"c": c})
    return found["t"], found["u"][0]


@pytest.mark.parametrize("method", METHODS)
def test_each_method_has_its_order_with_a_forcing_function(method):
    """u' = cos(2t) u - u²/2 is Bernoulli's equation."""
    fine = np.linspace(0, 1, 20001)
    growth = np.exp(np.sin(2 * fine) / 2)
    exact = growth[-1] / (1 + 0.5 * CubicSpline(fine, growth).integrate(0, 1))
    errors = [
        abs(single(points=points, b=-0.5, c="cos(2*t)", method=method, substeps=1, tolerance=1e-12)[1][-1] - exact)
        for points in (81, 161, 321)
    ]
    np.testing.assert_allclose(orders(errors), METHODS[method].order, atol=0.25)


def test_euler_takes_one_step_between_grid_points():
    t, u = single(a=1.3, c="sin(5*t)", method="euler")
    np.testing.assert_allclose(u[1:], np.cumprod(1 + 0.1 * 1.3 * np.sin(5 * t[:-1])), rtol=1e-13)


@pytest.mark.parametrize("method", ["rk4", "stiff"])
@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_the_default_steps_are_accurate_on_a_coarse_grid_in_any_units(method, scale):
    t, u = single(end=20, points=3, first=0.01 * scale, b=-1 / scale, method=method)
    np.testing.assert_allclose(u, scale / (1 + 99 * np.exp(-t)), rtol=3e-5)


@pytest.mark.parametrize("method", ["rk4", "stiff"])
def test_a_forced_system_matches_scipy(method):
    equation = {"kind": "ode", "rates": PREDATION, "initial": {"q": 0.5, "p": "start"}, "method": method}
    pair = {"a": "uniform(1, 2)", "b": "uniform(1, 2)", "start": "uniform(1, 2)", "h": "0.2*gp(1, 2)"}
    ours = solved({"t": axis(0, 8, 81)}, equation, count=3, pair=pair)
    for index in range(3):
        a, b, harvest = ours["a"][index], ours["b"][index], CubicSpline(ours["t"], ours["h"][index])

        def rates(t, y, a=a, b=b, harvest=harvest):
            return [y[0] * (a - harvest(t) - y[1]), y[1] * (y[0] - b)]

        theirs = solve_ivp(rates, (0, 8), [ours["start"][index], 0.5], "DOP853", ours["t"], rtol=1e-10, atol=1e-12)
        np.testing.assert_allclose([ours["p"][index], ours["q"][index]], theirs.y, rtol=3e-4)


def test_robertsons_stiff_kinetics_match_scipy():
    rates = {"a": "-0.04*a + 1e4*b*c", "b": "0.04*a - 1e4*b*c - 3e7*b^2", "c": "3e7*b^2"}
    equation = {"kind": "ode", "rates": rates, "initial": {"a": 1, "b": 0, "c": 0}, "method": "stiff"}
    ours = solved({"t": axis(0, 1e5, 11)}, equation)

    def kinetics(_, y):
        slow, fast, fastest = 0.04 * y[0], 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return [fast - slow, slow - fast - fastest, fastest]

    theirs = solve_ivp(kinetics, (0, 1e5), [1, 0, 0], "Radau", ours["t"], rtol=1e-10, atol=1e-16)
    np.testing.assert_allclose([ours[name][0] for name in "abc"], theirs.y, rtol=2e-4)


@pytest.mark.parametrize(("interpolation", "area"), [("hold", 0.5), ("linear", 0.55)])
def test_a_switched_forcing_is_held_or_ramped(interpolation, area):
    u = single(c="t >= 0.5", interpolation=interpolation)[1]
    np.testing.assert_allclose(np.log(u[[4, -1]]), [0, area], atol=1e-6)


def test_a_jump_between_grid_points_is_found_from_rest():
    t, u = single("where(t > 0.333, 1, 0)", first=0)
    np.testing.assert_allclose(u, np.maximum(0, t - 0.333), atol=1e-7)


@pytest.mark.parametrize("method", ["rk4", "stiff"])
def test_a_solution_that_reaches_infinity_is_not_stepped_over(method):
    assert np.isnan(single(end=2, points=4, a=0, b=1, method=method)[1]).all()


@pytest.mark.parametrize("settings", [{"method": "euler"}, {"substeps": 1}])
def test_unstable_fixed_steps_fail_though_they_stay_finite(settings):
    assert np.isnan(single(a=-40, **settings)[1]).all()
    assert single(a=8, **settings)[1][-1] > 300


@pytest.mark.parametrize(("length", "settings"), [(0.1, {}), (0.001, {"max_step": 0.002})])
def test_a_pulse_far_shorter_than_the_grids_spacing_is_delivered(length, settings):
    equation = {"kind": "ode", "rates": {"u": "(on < t < on + length)/length"}, "initial": {"u": 0}, **settings}
    found = solved({"t": axis(0, 24, 25)}, equation, 20, pair={"on": "uniform(0, 23)", "length": length})
    np.testing.assert_allclose(found["u"][:, -1], 1, rtol=1e-4)
