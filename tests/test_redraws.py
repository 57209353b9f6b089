import numpy as np
import pytest
import xarray
from scipy import stats

from genicon_models import InputError
from pipeline.equations.blocks import simulate_block
from pipeline.stages.simulation import simulate
from pipeline.store import layout
from pipeline.store.reading import Store
from tests.equations import axis, drawn, experiment


def risky(solution, operators=600, accept=None, **settings):
    equation = {"kind": "closed_form", "solutions": {"u": f"{solution} + x"}, "accept": accept}
    priors = {"operator": {"a": "uniform(0, 1)", "idle": "normal(0, 1)"}, "pair": {"b": "uniform(0, 1)"}}
    observe = {"u": {"noise_per_curve": 0.01}, "exact": "u"}
    return experiment(
        {"x": axis(0, 1, 5)}, equation, observe=observe, simulate={"operators": operators, **settings}, **priors
    )


def test_a_pair_that_blows_up_is_redrawn_under_its_operator():
    found, untroubled = drawn(risky("a + sqrt(0.9 - b)")), drawn(risky("a + b"))
    np.testing.assert_array_equal(found["a"], untroubled["a"])
    np.testing.assert_array_equal(found["b"] != untroubled["b"], untroubled["b"] > 0.9)
    np.testing.assert_allclose(found["exact"][..., 0], found["a"][:, None] + np.sqrt(0.9 - found["b"]), atol=1e-5)
    assert stats.kstest(found["b"].ravel(), stats.uniform(0, 0.9).cdf).pvalue > 0.01
    assert len(np.unique(np.stack([found["b"], found["u"][..., 0]]).reshape(2, -1), axis=1).T) == found["b"].size


@pytest.mark.parametrize("pairs", [1, 16])
def test_an_operator_that_always_blows_up_is_replaced_whole(pairs):
    config = risky("sqrt(0.8 - a) + b", pairs=pairs)
    found, block = drawn(config, 4), simulate_block(config, 0)
    np.testing.assert_allclose(found["exact"][..., 0], np.sqrt(0.8 - found["a"][:, None]) + found["b"], atol=1e-5)
    assert stats.kstest(found["a"], stats.uniform(0, 0.8).cdf).pvalue > 0.01
    assert len(np.unique(found["idle"])) == len(found["idle"])
    np.testing.assert_array_equal(block.replaced, drawn(risky("b", pairs=pairs))["a"] > 0.8)


def test_a_solution_that_is_mostly_next_to_nothing_has_not_run_away():
    assert not simulate_block(risky("where(b > 0.98, 5, 1e-17) - x"), 0).blew_up.any()


def test_a_runaway_that_is_still_finite_is_redrawn_unless_accepted():
    runaway = "where(b > 0.98, 1e20, 1)"
    assert drawn(risky(runaway))["u"].max() < 3
    assert drawn(risky(runaway, accept="max(u) < 1e30"))["u"].max() > 1e19
    assert drawn(risky("b", accept="min(u) > 0.1"))["b"].min() > 0.1


def test_the_count_is_exact_shown_and_kept_through_extension(tmp_path, monkeypatch, capsys):
    whole = simulate(risky("sqrt(0.97 - b)"), str(tmp_path / "whole"), 1)
    expected = int((drawn(risky("b"), 3)["b"][:600] > 0.97).sum())
    assert f"{expected} of 9,600 draws" in capsys.readouterr().err
    monkeypatch.setattr(layout, "SHARD_BYTES", 1)
    for operators in (300, 600):
        simulate(risky("sqrt(0.97 - b)", operators), str(tmp_path / "grown"), 1)
    assert Store.open(str(tmp_path / "grown")).redraws().blew_up == whole.redraws().blew_up == expected
    xarray.testing.assert_equal(xarray.open_zarr(tmp_path / "grown"), xarray.open_zarr(whole.location))


@pytest.mark.parametrize(
    ("solution", "message"),
    [
        ("sqrt(0.7 - a)", r"allows 5%.\nAt fault: a above 0\.(69|7)\d* \(\d+% fail there, \d% elsewhere\)\. Narrow"),
        ("sqrt(b - 0.2)", r"At fault: b up to 0\.(19|2)[^;]*\nThe solver found no finite"),
        ("sqrt(1 - abs(idle))", r"At fault: abs\(idle\) above [01]"),
        ("sqrt(1.3 - a - b)", r"At fault: [ab] above [^;]*; [ab] above [^;]*$"),
        ("where(b > 0.8, 1e9, 1)", "a million times the usual size"),
        ("sqrt(-1 - b)", "no solution that is accepted.*One failed draw has a = "),
    ],
)
def test_too_many_stop_the_run_before_anything_is_written_and_name_the_cause(tmp_path, solution, message):
    with pytest.raises(InputError, match=message):
        simulate(risky(solution), str(tmp_path / "store"), 1)
    assert not (tmp_path / "store").exists()


def test_a_share_just_past_the_limit_never_gives_a_complete_store(tmp_path):
    with pytest.raises(InputError, match="blew up"):
        simulate(risky("sqrt(0.94 - b)", 3000), str(tmp_path), 1)
    assert not list(tmp_path.iterdir())
    assert simulate(risky("sqrt(0.94 - b)", 3000, max_redrawn=0.1), str(tmp_path), 1).redraws().share > 0.05
