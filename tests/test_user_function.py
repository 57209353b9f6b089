import numpy as np
import pytest
import xarray

from genicon_models import InputError
from pipeline.config.loading import load_experiment
from pipeline.stages.simulation import simulate
from pipeline.store.reading import Store
from tests.equations import drawn

CONFIG = """
grid:
  t: {from: 0, to: 1, points: 11}
  x: {from: 0, to: 1, points: 3}
constants: {offset: 2}
operator: {rate: "uniform(1, 2)"}
pair: {start: "gp(1, 1, over=x)"}
equation: {kind: python, function: "decay.py:solve", returns: {u: [x, t], last: []}}
tasks: {forward: {condition: [start], qoi: [u, last]}}
simulate: {operators: 40, pairs: 2}
"""
SOLVER = """
import numpy as np
from formulas import fade

def solve(t, rate, start, offset, unused=None):
    u = start[..., None] * fade(np.asarray(rate)[..., None, None] * t) + offset
    start *= 0
    return {"u": u, "last": u[..., 0, -1]}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "mine.yaml").write_text(CONFIG)
    (tmp_path / "formulas.py").write_text("import numpy\nfade = lambda z: numpy.exp(-z)\n")

    def load(solver=SOLVER, **changes):
        (tmp_path / "decay.py").write_text(solver)
        return load_experiment(str(tmp_path / "mine.yaml"), {f"equation.{key}": to for key, to in changes.items()})

    return load


@pytest.mark.parametrize("changes", [{}, {"batched": True}, {"function": "decay:solve"}])
def test_it_gets_its_parameters_by_name_and_cannot_spoil_them(config, changes):
    found = drawn(config(**changes))
    fading = np.exp(-np.outer(found["rate"], np.linspace(0, 1, 11)))
    np.testing.assert_allclose(found["u"], found["start"][:, :, None] * fading[:, None, :, None] + 2, atol=1e-6)
    np.testing.assert_array_equal(found["last"], found["u"][:, :, -1, 0])
    assert found["start"].std() > 0.5


def installed_solver(t, rate):
    return np.exp(-rate * t), rate


def test_an_installed_function_is_found_by_its_import_path(config):
    found = drawn(config(function="tests.test_user_function:installed_solver", returns={"u": ["t"], "last": []}))
    np.testing.assert_allclose(found["u"][:, 0, -1], np.exp(-found["rate"]), rtol=1e-6)


@pytest.mark.parametrize("function", ["decay.py:solve", "rig.parts.motion:solve", "rig/parts/alone.py:solve"])
def test_a_package_beside_the_config_goes_along(config, tmp_path, function):
    (parts := tmp_path / "rig" / "parts").mkdir(parents=True)
    (parts / "alone.py").write_text("def solve(rate): return 2 * rate, 0")
    (parts / "motion.py").write_text("from .alone import solve")
    experiment = config("from rig.parts.motion import solve", function=function, returns={"u": [], "last": []})
    store = simulate(experiment, str(tmp_path / "store"), 1)
    found = drawn(load_experiment(f"{store.location}/config.yaml"))
    np.testing.assert_array_equal(found["u"][:, 0], 2 * found["rate"])
    assert load_experiment(f"{store.location}/config.yaml").data_settings() == experiment.data_settings()


def test_random_functions_repeat_whichever_generator_they_use(config):
    solver = "import random, numpy\ndef solve(rng): return [rng.random(), numpy.random.rand(), random.random()], 0"
    experiment = config(solver, returns={"u": ["x"], "last": []})
    first, again = drawn(experiment, 20)["u"], drawn(experiment, 20)["u"]
    np.testing.assert_array_equal(first, again)
    assert len(np.unique(first)) > 0.999 * first.size


def test_the_store_keeps_the_source_but_the_config_does_not(config, tmp_path):
    store = simulate(config(), str(tmp_path / "store"), 1)
    assert "fade" not in str(store.experiment.settings())
    before = xarray.open_zarr(store.location).load()
    for name in ("decay.py", "formulas.py"):
        (tmp_path / name).unlink()
    (tmp_path / "store" / "u" / "c.0.0.0.0").unlink()
    simulate(load_experiment(f"{store.location}/config.yaml"), store.location, 1)
    xarray.testing.assert_equal(xarray.open_zarr(store.location), before)


def test_an_edit_makes_it_another_problem_and_a_comment_does_not(config, tmp_path):
    location = str(tmp_path / "store")
    simulate(config(), location, 1)
    simulate(config(f"# A remark.\n{SOLVER}".replace("\n", "\r\n")), location, 1)
    (tmp_path / "formulas.py").write_text("fade = lambda z: 1 / (1 + z)\n")
    with pytest.raises(InputError, match=r"another config: equation\.digest"):
        simulate(config(), location, 1)
    found = drawn(config())
    np.testing.assert_allclose(found["last"], found["start"][..., 0] / (1 + found["rate"][:, None]) + 2, atol=1e-6)


def test_a_function_that_changes_behind_the_config_is_caught(config, tmp_path, monkeypatch):
    experiment = config(SOLVER.replace("+ offset", "+ float(__import__('os').environ['LEVEL'])"))
    monkeypatch.setenv("LEVEL", "1")
    simulate(experiment, str(tmp_path / "store"), 1)
    monkeypatch.setenv("LEVEL", "2")
    with pytest.raises(InputError, match="now gives other values of u"):
        simulate(experiment, str(tmp_path / "store"), 1)


def test_checking_a_config_or_opening_its_store_runs_no_code(config, tmp_path):
    experiment = config(f"open({str(tmp_path / 'ran')!r}, 'w').close()\n{SOLVER}")
    assert not (tmp_path / "ran").exists()
    location = simulate(experiment, str(tmp_path / "store"), 1).location
    (tmp_path / "ran").unlink()
    assert Store.open_complete(location).read(0, ["u"])["u"].shape == (40, 2, 11, 3)
    assert not (tmp_path / "ran").exists()


def test_an_overflow_is_redrawn(config):
    found = drawn(
        config("import math\ndef solve(rate): return math.exp(400*rate)*0, 0", returns={"u": [], "last": []}), 16
    )
    assert 1.7 < found["rate"].max() < np.log(np.finfo(float).max) / 400


@pytest.mark.parametrize(
    ("solver", "message"),
    [
        ("def solve(rat): pass", "takes 'rat', which the config lacks. Did you mean 'rate'"),
        ("def solv(): pass", "no function 'solve'. Did you mean 'solv'"),
        ("def solve(:", "decay.py is not Python"),
        ("import not_installed", "line 1: ModuleNotFoundError.*Install it"),
        ("def solve(rate):\n  return {}['k']", r"decay.py, line 2: KeyError: 'k'. It was called with rate = 1\.\d"),
        ("def solve(Rate=1): pass", "the config has 'rate'"),
        ("def solve(): return 1/0", "raised at decay.py, line 1: ZeroDivisionError"),
        ("def solve(): pass", "must return u, last"),
        ("def solve(): return None, None", "real numbers of shape"),
        ("def solve(t, x): return t[:, None] * x, 0", r"shape \(11, 3\), but `returns` asks for \(3, 11\)"),
        ("def solve(t, x): return x[:, None] * t * 1j, 0", "real numbers"),
    ],
)
def test_a_fault_is_named(config, solver, message):
    with pytest.raises(InputError, match=message):
        drawn(config(solver))
