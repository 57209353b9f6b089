"""Conservation laws with viscosity, sources or ends."""

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.io import loadmat
from scipy.optimize import brentq

from pipeline.equations.kernels import balance
from tests.equations import axis, orders, solved
from tests.helpers import reference_file

# u = 1 + sin(2πx - t)/2, with the flux (2 + cos 2πx) u²/2.
WAVE, RISE = "(1 + sin(2*pi*x - t)/2)", "pi*cos(2*pi*x - t)"
FLUX = "(2 + cos(2*pi*x))*u^2/2"
SOURCE = f"-{RISE}/(2*pi) + (2 + cos(2*pi*x))*u*{RISE} - pi*sin(2*pi*x)*u^2 + 4*pi^2*nu*(u - 1)"


def evolve(x, t, initial, flux="u^2/2", count=1, pair=None, **settings):
    equation = {"kind": "conservation_law", "unknown": "u", "flux": flux, "initial": initial, **settings}
    return solved({"t": t, "x": x}, equation, count, pair=pair or {})


@pytest.mark.parametrize(
    "ends",
    [{}, {"left": WAVE, "right": WAVE}, {"left": {"slope": RISE}, "right": {"slope": RISE}}],
    ids=["ring", "values", "slopes"],
)
def test_second_order_on_a_manufactured_solution(ends):
    errors = []
    for cells in (64, 128, 256):
        x = axis(0, 1, cells + bool(ends), periodic=not ends)
        settings = {"source": SOURCE, "viscosity": "nu", "pair": {"nu": 0.1}, **ends}
        found = evolve(x, axis(0, 0.2, 3), "1 + sin(2*pi*x)/2", FLUX, **settings)
        errors.append(np.abs(found["u"][0, -1] - 1 - np.sin(2 * np.pi * found["x"] - 0.2) / 2).mean())
    assert (orders(errors) > balance.ORDER - 0.2).all()


@pytest.mark.parametrize("ends", [{}, {"left": 0, "right": 0}], ids=["ring", "walls"])
def test_viscous_burgers_matches_the_published_shock(ends):
    theirs = loadmat(reference_file("burgers_shock.mat"))["usol"].T
    # Eight cells to each of theirs, since their grid is wider than the shock.
    x = axis(-1, 1, 2040 + bool(ends), periodic=not ends)
    ours = evolve(x, axis(0, 0.99, 100), "-sin(pi*x)", viscosity="0.01/pi", **ends)["u"][0, :, ::8]
    error = np.abs(ours - theirs[:, : ours.shape[1]])
    assert error.max() < 3e-3
    assert error.mean() < 3e-5


def test_viscous_burgers_matches_a_spectral_solution_by_scipy_and_conserves_mass():
    pair = {"nu": "log_uniform(0.02, 0.2)", "start": "periodic_gp(0.7, 1, over=x)"}
    ours = evolve(axis(0, 1, 256, True), axis(0, 0.3, 4), "start", count=3, pair=pair, viscosity="nu")
    waves = 2j * np.pi * np.fft.rfftfreq(256, 1 / 256)
    for nu, frames in zip(ours["nu"], ours["u"], strict=True):

        def rate(_, u, nu=nu):
            return np.fft.irfft(nu * waves**2 * np.fft.rfft(u) - waves * np.fft.rfft(u**2 / 2))

        theirs = solve_ivp(rate, (0, 0.3), frames[0], "LSODA", ours["t"], rtol=1e-7, atol=1e-9)
        np.testing.assert_allclose(frames, theirs.y.T, atol=1e-3)
        np.testing.assert_allclose(frames.mean(axis=1), frames[0].mean(), atol=1e-5)


@pytest.mark.parametrize("right", [0, {"slope": 0}], ids=["value", "outflow"])
def test_a_shock_enters_a_still_channel_at_its_speed_and_leaves(right):
    found = evolve(axis(0, 1, 401), axis(0, 1.5, 4), 0, left=2, right=right)
    assert np.abs(found["u"][0, 1] - 2 * (found["x"] < 0.5)).mean() < 0.01
    np.testing.assert_allclose(found["u"][0, 3, :-8], 2, atol=0.01)


def test_a_source_may_be_stiff_or_leave_the_first_range():
    settings = {"source": "rate*(level - u)", "count": 20}
    pair = {"rate": "log_uniform(1, 1e4)", "level": "uniform(5, 50)"}
    found = evolve(axis(0, 1, 32, True), axis(0, 1, 3), "0.01*sin(2*pi*x)", pair=pair, **settings)
    exact = found["level"][:, None] * (1 - np.exp(-found["rate"][:, None] * found["t"]))
    np.testing.assert_allclose(found["u"].mean(axis=2), exact, rtol=1e-4, atol=1e-6)
    assert np.ptp(found["u"], axis=2).max() < 0.021


def test_a_trajectory_that_blows_up_spares_its_neighbours():
    found = evolve(
        axis(0, 1, 8, True), axis(0, 1, 3), "start", count=40, pair={"start": "choice(0.5, 3)"}, source="u^2"
    )
    np.testing.assert_allclose(found["u"][:, -1, 0], np.where(found["start"] < 1, 1, np.nan), rtol=1e-4)


def test_slow_diffusion_on_a_large_offset_is_not_rounded_away():
    found = evolve(axis(0, 1, 256, True), axis(0, 1, 2), "300 + 0.01*sin(2*pi*x)", flux=0, viscosity=0.05)
    exact = 0.01 * np.sin(2 * np.pi * found["x"]) * np.exp(-0.05 * 4 * np.pi**2)
    np.testing.assert_allclose(found["u"][0, 1] - 300, exact, atol=1e-6)


@pytest.mark.parametrize("side", ["left", "right"])
def test_traffic_crosses_a_given_end_as_the_riemann_solution_says(side):
    """Shocks whose characteristics point both ways are the hard ones."""
    ends = {"left": {"slope": 0}, "right": {"slope": 0}, side: "outside"}
    pair = dict.fromkeys(["inside", "outside"], "uniform(0, 1)")
    found = evolve(axis(0, 1, 101), axis(0, 0.8, 3), "inside", "u*(1 - u)", 200, pair, **ends)
    inside, outside = found["inside"], found["outside"]
    behind, ahead = (outside, inside) if side == "left" else (inside, outside)
    through = np.minimum(
        np.minimum(behind, 0.5) * (1 - np.minimum(behind, 0.5)), np.maximum(ahead, 0.5) * (1 - np.maximum(ahead, 0.5))
    )
    gained = 0.4 * (through - inside * (1 - inside)) * (1 if side == "left" else -1)
    # The point on the end stands for half a cell, which a slow shock has yet to cross.
    np.testing.assert_allclose(0.01 * np.diff(found["u"][:, 1:].sum(axis=2))[:, 0], gained, atol=0.3 * 0.01)


def test_an_end_that_cools_quickly_is_stable():
    ends = {"left": {"slope": 0}, "right": {"slope": "-biot*(u - 300)"}}
    found = evolve(axis(0, 1, 41), axis(0, 0.5, 3), 900, 0, 30, {"biot": "log_uniform(1, 2000)"}, viscosity=1, **ends)
    roots = np.array([brentq(lambda z, biot=biot: z * np.tan(z) - biot, 0, 1.5707) for biot in found["biot"]])
    centre = 300 + 600 * 4 * np.sin(roots) / (2 * roots + np.sin(2 * roots)) * np.exp(-0.5 * roots**2)
    np.testing.assert_allclose(found["u"][:, -1, 0], centre, atol=0.5)


def test_a_short_pulse_of_a_source_is_delivered():
    found = evolve(
        axis(0, 1, 8, True), axis(0, 2, 3), 0, count=9, pair={"on": "uniform(0, 1)"}, source="5*(on < t < on + 0.2)"
    )
    np.testing.assert_allclose(found["u"][:, -1], 1, rtol=0.01)


def test_a_plume_does_not_depend_on_its_units():
    ends = {"left": {"slope": 0}, "right": {"slope": 0}}
    found = evolve(
        axis(0, 1, 101), axis(0, 0.3, 2), "size*(0.1 < x < 0.4)", "u", 8, {"size": "log_uniform(1e-8, 1)"}, **ends
    )
    assert np.ptp(found["u"] / found["size"][:, None, None], axis=0).max() < 1e-3
