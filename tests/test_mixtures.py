import json

import numpy as np
import pytest
import torch
from scipy.stats import Covariance, multivariate_normal

from benchmarks.multi_operator import figures_of, prompts_of
from genicon_models import InputError, load
from genicon_models.folder import unpack_model
from genicon_models.networks import routing
from genicon_models.objectives.score import Objective
from genicon_models.predictor import Predictor
from pipeline import batch_sample, calibrate, simulate
from pipeline.config.loading import load_experiment
from pipeline.config.mixtures import members_of, to_simulate
from pipeline.registry.models import FoundModel
from pipeline.runtime.home import Home
from pipeline.stages.inputs import Lesson, find_stores
from pipeline.stages.sampling import open_for
from pipeline.stages.simulation import simulate as simulate_store
from pipeline.store.mixtures import views_of
from tests.helpers import episodes_of, make_job

MIXTURE = """
name: mix
grid: {x: {from: 0, to: 1, points: 41}}
equation:
  kind: mixture
  variables: {given: [x], number: [], answer: [x]}
  members:
    growth: {config: growth.yaml, fills: {given: c, number: rate, answer: u}}
    forward: {config: poisson, fills: {given: c, answer: u}}
    inverse: {config: poisson, fills: {given: u, answer: c}}
tasks: {forward: {condition: [given, number], qoi: [answer]}}
simulate: {operators: 300, pairs: 9}
"""
GROWTH = """
grid: {t: {from: 2, to: 4, points: 21}}
operator: {size: "uniform(1, 2)"}
pair: {rate: "uniform(0, 1)", c: rate*t}
equation: {kind: closed_form, solutions: {u: size*exp(c/4)}}
tasks: {forward: {condition: [c], qoi: [u]}}
"""
SMALL = {"network": "least_squares", "batch": 24, "width": 32, "depth": 1}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixture")
    (folder / "mix.yaml").write_text(MIXTURE)
    (folder / "growth.yaml").write_text(GROWTH)
    assert simulate.COMMAND.main([str(folder / "mix.yaml"), "--home", str(folder), "--workers", "1"]) == 0
    return folder


@pytest.fixture(scope="module")
def stores(folder):
    experiment = load_experiment(str(folder / "mix.yaml"))
    return Lesson.of(experiment, find_stores(Home.resolve(str(folder)), [], experiment, "")).stores


def test_each_config_has_one_store(folder, stores):
    assert sorted(path.name for path in (folder / "stores").iterdir()) == ["mix_growth.zarr", "mix_poisson.zarr"]
    assert [store.member.name for store in stores] == ["growth", "forward", "inverse"]


def test_a_members_functions_are_stretched_onto_the_mixtures_grid(stores):
    views = views_of(stores[0], ["forward"])
    shard = stores[0].read(0, stores[0].experiment.stored)
    pairs = views.on_grids(views.take(shard, np.arange(5), "forward", 3, np.random.default_rng(0)))
    exponent = pairs["number"] * np.linspace(2, 4, 41)
    np.testing.assert_allclose(pairs["given"], exponent, atol=1e-5)
    np.testing.assert_allclose(pairs["answer"], shard["size"][:5, None, None] * np.exp(exponent / 4), atol=1e-5)


def test_every_batch_has_every_member_and_the_demos_alone_choose_the_expert(stores):
    model, episodes = episodes_of(job := make_job(stores, **SMALL))
    assert job.plan.lanes == 9
    batches = [episodes.at(step, range(9)).batch for step in range(20)]
    chosen = [model.router(list(model.encode(each).values()), each.demos)[:, 0] for each in batches if each.demos > 2]
    assert (torch.stack(chosen).view(-1, 3, 3, 3) == torch.arange(3)[:, None]).float().mean() > 0.97
    assert (model.router(list(model.encode(batches[0]).values()), 0)[:, 0] == 3).all()


def log_density(apart, root):
    factor = np.linalg.cholesky(root @ root.T + np.eye(len(root)))
    return multivariate_normal(cov=Covariance.from_cholesky(factor)).logpdf(apart)


def test_the_routers_evidence_is_the_gaussian_likelihood_of_the_readings(stores, monkeypatch):
    model, episodes = episodes_of(make_job(stores, **SMALL))
    batch = next(found for step in range(50) if (found := episodes.at(step, range(9)).batch).demos == 1)
    basis = torch.block_diag(*(codec.basis for codec in model.codecs.values())).numpy()
    mean = torch.cat([codec.mean for codec in model.codecs.values()]).numpy()
    exact = []
    for row in range(len(batch.task)):
        parts = [(each, each.design[row, 0], model.codecs[name]) for name, each in batch.readings.items()]
        seen = np.concatenate([each.seen[design] for each, design, _ in parts])
        values = np.concatenate([each.values[row, 0] for each, *_ in parts])[seen]
        noise = [(codec.noise**2 + each.rounding[at] ** 2 / 12).expand(len(codec.mean)) for each, at, codec in parts]
        laws = [
            ((mean + basis @ centre)[seen], (basis @ root)[seen])
            for centre, root in zip(model.router.means.numpy(), model.router.roots.numpy(), strict=True)
        ]
        scale = np.concatenate(noise)[seen] ** -0.5
        exact.append([log_density((values - centre) * scale, root * scale[:, None]) for centre, root in laws])
    exact = np.array(exact)
    # The last expert's head start tells how much likelier the best of the others is.
    for start in np.quantile(exact[:, :-1].max(axis=1) - exact[:, -1], [0.1, 0.3, 0.7, 0.9]):
        monkeypatch.setattr(routing, "HEAD_START", float(start))
        expected = (exact + start * (np.arange(4) == 3)).argmax(axis=1)
        assert model.router(list(model.encode(batch).values()), 1)[:, 0].tolist() == expected.tolist()


def test_idle_experts_get_a_gradient_too(stores):
    model, episodes = episodes_of(make_job(stores, **SMALL))
    Objective(model, bfloat16=False)(episodes.at(1, [0])).backward()
    assert all(weights.grad.isfinite().all() for weights in model.parameters())


def test_any_network_can_learn_a_mixture(stores):
    assert unpack_model(make_job(stores, batch=8, width=32, depth=1).untrained)[0].spec.expert_ranks == ()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("answer: c}", "answer: d}", "poisson has no 'd' for each pair"),
        ("given: u,", "given: u0,", "poisson has no 'u0' for each pair"),
        ("given: u, answer: c", "given: u", "say which variable is 'answer'"),
        ("given: u,", "gven: u,", "has no 'gven'"),
        ("number: rate", "number: c", "must both be numbers"),
        ("growth.yaml", "grwth.yaml", "neither a file nor a shipped config"),
        ("growth.yaml", "bad.yaml", "cannot be a member"),
        ("config: poisson, fills: {given: c,", "config: reaction_diffusion, fills: {number: c,", "noise or gaps"),
        ("simulate:", "pair: {k: 1}\nsimulate:", "draws and observes nothing"),
    ],
)
def test_a_faulty_mixture_is_refused_with_the_cause(folder, old, new, message):
    (folder / "bad.yaml").write_text(MIXTURE.replace(old, new))
    with pytest.raises(InputError, match=message):
        load_experiment(str(folder / "bad.yaml"))


def test_a_missing_store_is_named(stores):
    with pytest.raises(InputError, match="give one store of poisson"):
        Lesson.of(stores[0].posed, stores[:1])


def test_the_report_has_a_row_for_each_member_that_the_store_holds(stores, tmp_path):
    arguments = f"--model pretrained:multi_operator --data {stores[1].location} --samples 16 --out {tmp_path}"
    assert batch_sample.COMMAND.main(arguments.split()) == 0
    by_member = json.loads((tmp_path / "metrics.json").read_text())["by_member"]
    assert list(by_member) == ["poisson_forward", "poisson_inverse"]
    assert (
        by_member["poisson_forward"]["5"]["relative_error"] < 0.01 < by_member["poisson_forward"]["0"]["relative_error"]
    )
    assert "Each kind of problem" in (tmp_path / "report.html").read_text()


def test_the_shipped_model_knows_all_fourteen_kinds():
    model = load("pretrained:multi_operator")
    members = members_of(load_experiment("multi_operator", {"simulate": {"operators": 20, "pairs": 6, "seed": 11}}))
    errors = [figures_of(model, prompts_of(member, {}), demos=4)[0] for member in members]
    assert len(errors) == 14
    assert max(errors) < 0.05


def test_members_that_differ_only_in_their_priors_keep_to_their_own_stores(folder, stores):
    (folder / "large.yaml").write_text(GROWTH.replace("uniform(1, 2)", "uniform(5, 6)"))
    members = {name: {"config": f"{name}.yaml", "fills": {"given": "c", "answer": "u"}} for name in ("growth", "large")}
    mixture = load_experiment(str(folder / "mix.yaml"), {"equation.members": members})
    data = [simulate_store(part, str(folder / part.name), 1).location for part in to_simulate(mixture)]
    found = FoundModel(
        predictor=Predictor(load("pretrained:poisson_noisy").model, {"config": mixture.settings()}), label=""
    )
    assert [store.location for store in open_for(found, data)] == data


def test_one_family_cannot_recalibrate_a_whole_mixture(stores, tmp_path, capsys):
    arguments = ["pretrained:multi_operator", "--data", stores[1].location, "--home", str(tmp_path)]
    assert calibrate.COMMAND.main(arguments) == 2
    assert "needs all" in capsys.readouterr().err


def test_a_wrong_first_choice_is_overruled_by_trying_the_experts(monkeypatch):
    model = load("pretrained:multi_operator")
    members = members_of(load_experiment("multi_operator", {"simulate": {"operators": 8, "pairs": 6, "seed": 12}}))
    assert [member.name for member in members[2:5:2]] == ["bilinear_ode_forward", "linear_ode_forward"]
    wrong = torch.tensor([4, 0, 2, 14])
    monkeypatch.setattr(model.model.router, "forward", lambda found, demos: wrong.expand(len(found[0].design), -1))
    assert figures_of(model, prompts_of(members[2], {}), demos=4)[0] < 0.02
