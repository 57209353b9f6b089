"""A GPU gives what a CPU gives. Nothing here imports Ray or MLflow."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from benchmarks.multi_operator import prompts_of
from benchmarks.trust import fresh_prompts, in_units
from genicon_models import load
from genicon_models.folder import pack_model, unpack_model
from genicon_models.predictor import Predictor
from pipeline.config.loading import load_experiment
from pipeline.config.mixtures import members_of
from pipeline.tables.summary import predict
from pipeline.training import loop
from pipeline.training.loop import Rank
from tests.helpers import flat, make_job, process_group, stored_pairs, train_here

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
SMALL = {"batch": 16, "width": 32, "depth": 2}
POINTS = {"batch": 4, "depth": 1, "demos": 1}
CASES = {
    "compact": ("poisson_store", {}),
    "patches": ("shock_store", {}),
    "gaps": ("rig_store", {}),
    "logarithmic": ("drug_store", {}),
    "least_squares": ("poisson_store", {"network": "least_squares"}),
    "exact_demos": ("poisson_store", {"network": "least_squares", "exact_demos": True}),
    "ring": ("shock_store", {"network": "ring"}),
    "compact_kl": ("poisson_store", {"objective": "kl"}),
    "decoder_kl": ("coarse_store", {"network": "decoder", "objective": "kl"} | POINTS),
    "encoder_decoder": ("coarse_store", {"network": "encoder_decoder", "model": "icon"} | POINTS),
}


@pytest.fixture(params=CASES)
def case(request):
    store, settings = CASES[request.param]
    return request.getfixturevalue(store), SMALL | settings


def train(job, device, folder, checkpoint=None):
    """The weights before and after, each step's loss, and a checkpoint for each step."""
    folder.mkdir()
    with process_group(folder, backend="nccl" if device == GPU else "gloo"):
        rank, losses, checkpoints = Rank(job, device, checkpoint), [], []
        start = flat(rank.model.parameters()).cpu()
        rank.train(lambda tick: losses.append(tick.loss), lambda: checkpoints.append(rank.save()))
        return start, flat(rank.model.parameters()).cpu(), losses, checkpoints


def test_training_agrees_and_resumes_on_either_device(case, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "TICK_SECONDS", 0)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", (0, 0))
    job = make_job(case[0], steps=12, **case[1])
    start, on_cpu, cpu_losses, cpu_checkpoints = train(job, CPU, tmp_path / "cpu")
    _, on_gpu, gpu_losses, gpu_checkpoints = train(job, GPU, tmp_path / "gpu")
    assert gpu_losses == pytest.approx(cpu_losses, rel=1e-2, abs=1e-4)
    ends = [
        on_gpu,
        train(job, GPU, tmp_path / "onto_gpu", cpu_checkpoints[5])[1],
        train(job, CPU, tmp_path / "onto_cpu", gpu_checkpoints[5])[1],
    ]
    for end in ends:
        assert (end - on_cpu).norm() < 0.05 * (on_cpu - start).norm()
    assert torch.equal(train(job, GPU, tmp_path / "again", gpu_checkpoints[5])[1], on_gpu)

    halved = replace(job, plan=replace(job.plan, bfloat16=True))
    assert train(halved, GPU, tmp_path / "bfloat16")[2] == pytest.approx(cpu_losses, rel=0.05, abs=0.01)


def test_samples_agree(case):
    store, settings = case
    model = train_here(store, steps=3, **settings).model
    on_gpu = Predictor(unpack_model(pack_model(model, {}))[0].to(GPU), {})
    for name, task in model.spec.tasks.items():
        *demos, last = stored_pairs(store, name, 8)
        question = {variable: last[variable] for variable in task.condition}
        for count in (0, 1, 7):
            expected, found = (
                each.sample(demos[:count], question, samples=8, task=name) for each in (Predictor(model, {}), on_gpu)
            )
            assert found.reason == expected.reason
            for variable in task.qoi:
                tolerance = 1e-3 * model.spreads[variable]
                np.testing.assert_allclose(
                    found[variable].samples,
                    expected[variable].samples,
                    2e-3 * bool(model.spec.variables[variable].log_above),
                    tolerance,
                )


def test_a_precise_model_keeps_its_digits_between_grid_points():
    t, at = np.linspace(0, 0.98, 50), np.linspace(0.01, 0.9, 7)
    pairs = [
        {"c": (t, np.full(50, c)), "u0": u0, "u": (t, (u0 * (1 + 0.02 * c) ** np.arange(50)).round(5))}
        for c, u0 in [(0.5, 0.3), (-0.7, 0.9), (1.1, -0.4)]
    ]
    question = {"c": (t, np.sin(3 * t)), "u0": 0.2}
    expected, found = (
        load("pretrained:ode_forward", device).sample(pairs, question, at)["u"].samples for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(found, expected, atol=2e-5)


@pytest.mark.parametrize("name", ["thermal", "pharmacokinetics"])
def test_the_trust_check_agrees(name):
    models = [load(f"pretrained:{name}", device) for device in ("cpu", "cuda")]
    usual = fresh_prompts(models[0], 40, 0, {})
    posed = usual + in_units(usual, dict.fromkeys(models[0].spec.predicted, lambda value: 1000 * value))
    expected, found = ([one.trusted for one in predict(model, posed, 8, 0)] for model in models)
    assert found == expected
    assert sum(found[:40]) > 36 > 4 > sum(found[40:])


def test_a_rollout_agrees(shock_store):
    *demos, last = stored_pairs(shock_store, "forward", 6)
    on_cpu, on_gpu = (
        load("pretrained:conservation_laws", device).rollout(demos, {"u": last["u"]}, 3, samples=32)[-1].samples
        for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(on_gpu, on_cpu, atol=5e-3)


def test_a_mixtures_experts_agree():
    members = members_of(load_experiment("multi_operator", {"simulate": {"operators": 4, "pairs": 6}}))
    posed = [one for member in members[::5] for one in prompts_of(member, {})]
    on_cpu, on_gpu = (predict(load("pretrained:multi_operator", device), posed, 8, 0) for device in ("cpu", "cuda"))
    for here, there in zip(on_cpu, on_gpu, strict=True):
        np.testing.assert_allclose(there.samples, here.samples, atol=1e-3)
