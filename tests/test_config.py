import math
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


@pytest.mark.parametrize(
    ("name", "assignment", "message"),
    [
        ("darcy", "grid.x.points=200", "4,096 points at most"),
        ("darcy", "pair.f=gp(1, 0.3)", "over=y or over=[x, y]"),
        ("darcy", "pair.f=gp(1, x, over=y)", "only the sigma of gp may vary"),
        ("darcy", "equation.diffusion=1 + u", "this solver is linear"),
        ("darcy", "equation.left={slop: 0}", "equation.left: unknown key 'slop'. Did you mean 'slope'?"),
        ("lotka_volterra", "equation.initial={prey: 1}", "give 'predators' its first value"),
        ("lotka_volterra", "equation.rates.prey=grwth", "equation.rates.prey: 'grwth' is not defined"),
        ("lotka_volterra", "equation.rates.prey=diff(harvest, t)", "diff() cannot be used here"),
        ("lotka_volterra", "equation.accept=max(prey)", "equation.accept: write a comparison"),
        ("lotka_volterra", "equation.rates.prey=max(prey, 0)", "take maximum(a, b)"),
        ("lotka_volterra", "equation.rates.prey=ln(prey)", "Did you mean 'log'?"),
        ("lotka_volterra", "equation.rates.prey=lambda*prey", "'lambda' is a reserved word"),
        ("lotka_volterra", "equation.initial={prey: uniform(0, 1)}", "put quotes around"),
        ("lotka_volterra", "constants={T: 1}", "'T' is taken by 't'"),
        ("lotka_volterra", "grid.t.to=2*growth", "arithmetic on numbers"),
        ("viscous_burgers", "grid.x.periodic=false", "give both `left` and `right`"),
        ("viscous_burgers", "equation.warm_up=0.1", "only for u_t + flux(u)_x = 0"),
        ("reaction_diffusion", "observe.u.points=[40, 200]", "within the 101 points"),
        ("reaction_diffusion", "observe.u.noise=1", "observe.u: unknown key 'noise'"),
        ("reaction_diffusion", "observe={k: {noise_per_point: 1}}", "no such variable is drawn per pair"),
        ("reaction_diffusion", "observe={peak: max(u), twice: 2*peak}", "'peak' is not defined"),
        (
            "poisson",
            "equation={kind: boundary_value, unknown: u, residual: u_xx, left: {slope: 0}, right: {slope: 0}}",
            "only up to a constant",
        ),
        ("poisson", "equation={kind: python, function: 'gone.py:f', returns: {u: [x]}}", "beside the config"),
    ],
)
def test_a_slip_in_any_kind_of_equation_is_named(name, assignment, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load_experiment(name, dict([parse_override(assignment)]))


def test_grids_and_constants_take_arithmetic():
    experiment = load_experiment("poisson_noisy", {"grid.x.to": "2*pi", "constants.sigma": "10^-2"})
    assert (experiment.grid["x"].end, experiment.constants["sigma"]) == (2 * math.pi, 0.01)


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
    block = simulate_block(load_experiment(str(tmp_path / "rod.yaml")), 0).arrays
    assert (block["u"][..., 0] - block["inlet"]).std() == pytest.approx(0.05, rel=0.05)
