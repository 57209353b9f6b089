import re

import pytest

from genicon_models import InputError
from pipeline.config.loading import build_experiment, load_experiment, parse_override, shipped_configs
from pipeline.equations.blocks import simulate_block
from tests.helpers import ROOT

POISSON = shipped_configs()["poisson_noisy"].read_text()


@pytest.mark.parametrize("name", shipped_configs())
def test_a_config_survives_being_saved(name):
    experiment = load_experiment(name)
    assert experiment.name == name
    assert build_experiment(experiment.settings(), {}, "saved").settings() == experiment.settings()


def test_the_default_conservation_store_has_a_million_trajectories():
    settings = load_experiment("conservation_laws").simulate
    assert (settings.operators, settings.pairs) == (10_000, 100)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("train.minuts=3", "train: unknown key 'minuts'. Did you mean 'minutes'?"),
        ("equation.residuel=u", "equation: unknown key 'residuel'. Did you mean 'residual'?"),
        ("equation.kind=boundary", "Did you mean 'boundary_value'?"),
        ("constants.sigmaa=1", "Did you mean 'sigma'?"),
        ("simulate.operators=-5", "simulate.operators: must be greater than or equal to 1, but is -5"),
        ("train.minutes=.nan", "train.minutes: must be a finite number"),
        ("train.steps=true", "train: 'steps' cannot be true"),
        ("grid.x.to=-1", "grid.x: `to` (-1) must be greater"),
        ("grid.x.periodic=true", "needs `periodic: false`"),
        ("equation.residual=-u_xx - kk", "equation.residual: 'kk' is not defined above this line. Did you mean 'k'?"),
        ("equation.residual=u_xx - normal(0, 1)", "normal() cannot be used here"),
        ("equation.left=k", "equation.left: 'k' varies with x"),
        ("operator.u0=unifrom(0, 1)", "Did you mean 'uniform'?"),
        ("operator.u0=k", "'k' is not defined above this line"),
        ("operator.uo=1", "--set operator.uo: the config has no such entry"),
        ("pair={u0: 1}", "the name 'u0' is taken"),
        ("pair={mean: 1}", "'mean' cannot be a name"),
        ("tasks.forward.condition=[u0]", "models never see the operator's 'u0'"),
        ("tasks.forward.qoi=[k]", "'k' is listed twice"),
        ("equation.residual=-u_xx = k", "move all terms to one side"),
        ("operator.u0=[0.5, 2]", "such as uniform(0.5, 2)"),
        ("sigma=1", "write it as constants.sigma"),
        ("name=../up", "cannot be a name"),
        ("name.first=a", "has no keys of its own"),
    ],
)
def test_a_slip_names_its_key_and_mend(assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_experiment("poisson_noisy", dict([parse_override(assignment)]))


def test_a_function_of_two_coordinates_needs_a_view():
    with pytest.raises(InputError, match="Add a view"):
        load_experiment("conservation_laws", {"views.u": {"of": "u"}})


def test_one_budget_replaces_the_other():
    settings = load_experiment("poisson_noisy", {"train.steps": 7}).train
    assert (settings.steps, settings.minutes) == (7, None)


@pytest.mark.parametrize(
    "saved",
    [
        POISSON.replace("\n", "\r\n").encode("utf-8-sig"),
        POISSON.encode("utf-16"),
        POISSON.replace("sigma: 0.1", "sigma: 1e-1").encode(),
    ],
)
def test_a_config_reads_the_same_however_it_was_saved(tmp_path, saved):
    (tmp_path / "mine.yaml").write_bytes(saved)
    assert load_experiment(str(tmp_path / "mine.yaml")).settings() == load_experiment("poisson_noisy").settings()


@pytest.mark.parametrize(
    ("text", "message"),
    [(POISSON + "train: {steps: 1}\n", "duplicate key"), ("grid:\n\tx: 1", "line 2"), ("", "holds no `key: value`")],
)
def test_broken_yaml_is_explained(tmp_path, text, message):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_experiment(str(tmp_path / "mine.yaml"))


def test_the_manuals_example_simulates(tmp_path):
    (tmp_path / "rod.yaml").write_text((ROOT / "docs" / "configs.md").read_text().split("```yaml")[1].split("```")[0])
    block = simulate_block(load_experiment(str(tmp_path / "rod.yaml")), 0)
    assert (block["u"][..., 0] - block["inlet"]).std() == pytest.approx(0.05, rel=0.05)
