"""The parts of a step, without a store. With a GPU these run there too."""

import os
import subprocess
import sys
from contextlib import nullcontext
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import pytest
import pytorch_optimizer
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.steps import ready_made
from benchmarks.toy_problems import poisson, shocks
from genicon_models.learning.learners import Team
from genicon_models.learning.soap import Soap, orthonormal_by_cholesky
from genicon_models.precision import full_precision
from genicon_models.products import positive_inverse, times_own

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU"))]
REPLAYED = [(poisson, "least_squares"), (poisson, "compact"), (shocks, "compact"), (shocks, "ring")]
SMALL = {"width": 32, "depth": 2, "batch": 32}


@pytest.mark.parametrize("device", DEVICES)
def test_soap_takes_the_steps_of_the_reference_and_continues_from_its_state(device):
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(5, 3), (4,), (5, 3), (3, 4), (5, 3), (6,)]]
    gradients = [[torch.randn_like(each) for each in start] for _ in range(20)]
    settings = {"lr": 0.01, "betas": (0.9, 0.99), "weight_decay": 0.1, "precondition_frequency": 6}

    def descend(optimiser, steps):
        for step in steps:
            for weights, gradient in zip(optimiser.param_groups[0]["params"], step, strict=True):
                if weights.grad is None:
                    weights.grad = torch.empty_like(weights)
                weights.grad.copy_(gradient)
            optimiser.step()
        return [each.to("cpu", copy=True) for each in optimiser.param_groups[0]["params"]]

    reference = pytorch_optimizer.SOAP(deepcopy(start), **settings)
    # Its first gradient only chooses the eigenbases, and zeros choose the identity.
    descend(reference, [[0 * each for each in start]])
    for state in reference.state.values():
        state["Q"] = [basis.flip(1) if len(basis) else basis for basis in state["Q"]]
    halfway, state = descend(reference, gradients[:10]), deepcopy(reference.state_dict())
    expected = descend(reference, gradients[10:])
    continued = Soap([each.to(device) for each in halfway], **settings)
    continued.load_state_dict(state)
    torch.testing.assert_close(descend(continued, gradients[10:]), expected, atol=1e-5, rtol=0)
    fresh = Soap([each.to(device) for each in start], **settings)
    torch.testing.assert_close(descend(fresh, gradients), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("rank", [0, 3, 12])
def test_choleskys_qr_is_the_usual_one(rank):
    torch.manual_seed(rank)
    columns = torch.randn(4, 12, rank) @ torch.randn(4, rank, 12) * 0.3 ** torch.arange(12)
    found = orthonormal_by_cholesky(columns)
    torch.testing.assert_close(found.mT @ found, torch.eye(12).expand(4, -1, -1))
    torch.testing.assert_close((found.mT @ columns).tril(-1), 0 * columns)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(("pairs", "designs"), [(0, 3), (5, 1), (5, 3), (3000, 9), (3000, 40)])
def test_each_pair_gets_its_own_designs_matrices(device, pairs, designs):
    torch.manual_seed(0)
    rows, first, second = (torch.randn(shape).double() for shape in [(pairs, 2, 20), (designs, 20, 7), (designs, 7, 3)])
    design = torch.randint(max(1, designs - 1), (pairs,))
    found = times_own(*(each.to(device) for each in (rows, design, first, second)))
    torch.testing.assert_close(found.cpu(), rows @ first[design] @ second[design])


def test_the_inverse_has_the_right_gradient():
    turn = torch.randn(3, 4, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0), requires_grad=True)
    torch.testing.assert_close(positive_inverse(turn @ turn.mT), (turn @ turn.mT).inverse())
    assert torch.autograd.gradcheck(lambda each: positive_inverse(each @ each.mT), turn)


class OnOneDevice(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        given = [part for each in arguments for part in (each if isinstance(each, list | tuple) else [each])]
        assert not any(isinstance(each, torch.Tensor) and each.is_cpu and each.dim() for each in given), operation
        return operation(*arguments, **(options or {}))


@pytest.mark.parametrize("objective", ["score", "kl"])
@pytest.mark.parametrize(("problem", "network"), REPLAYED)
def test_a_gradient_needs_nothing_from_the_host_and_tells_it_nothing(problem, network, objective, monkeypatch):
    """Or no CUDA graph could hold it. Tensors on the meta device have no values to tell."""
    monkeypatch.setattr(torch, "autocast", lambda *_, **__: nullcontext())
    model, plan = problem().untrained(network, on_gpus=False, **SMALL)
    team = Team(model, replace(plan, objective=objective), problem())
    episode = ready_made(team, 1)[0].map(lambda tensor: tensor.to("meta"))
    for learner in team.learners:
        learner.player.loss.to("meta")
    for learner in team.learners:
        with OnOneDevice():
            learner.player.loss(episode).backward()
        assert all(weights.grad.is_meta for weights in learner.player.loss.parameters())


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("objective", ["score", "kl"])
@pytest.mark.parametrize(("problem", "network"), REPLAYED)
def test_graphs_take_the_steps_that_single_kernels_do(problem, network, objective):
    model, plan = problem().untrained(network, on_gpus=True, **SMALL)
    losses = []
    for graphs in (False, True):
        team = Team(deepcopy(model).cuda(), replace(plan, objective=objective, graphs=graphs), problem())
        episodes = team.feed(0)
        losses.append([team.take_step(episodes, step, 0.1) for step in range(25)])
    assert len(team.learners[-1].differentiate.recorded) > 2
    assert losses[1] == pytest.approx(losses[0], rel=1e-3, abs=1e-4)


@pytest.mark.parametrize(("problem", "network"), REPLAYED)
def test_only_rough_problems_are_trained_in_bfloat16(problem, network):
    model, plan = problem().untrained(network, on_gpus=False, **SMALL)
    losses = []
    for bfloat16 in (False, True):
        team = Team(deepcopy(model), replace(plan, bfloat16=bfloat16), problem())
        losses.append(team.take_step(team.feed(0), 0, 0.0))
    assert (losses[0] != losses[1]) == ((problem, network) == (shocks, "compact"))


def test_the_gpu_benchmark_needs_nothing_of_the_pipeline():
    program = """
import sys, torch
from benchmarks.gpu import report
report("least_squares", torch.device("cpu"), 0.01, batch=8)
print("loaded:", *{"pipeline", "scipy", "pydantic", "zarr", "numba", "pytorch_optimizer"} & set(sys.modules))
"""
    options = {"cwd": Path(__file__).parent.parent, "env": os.environ | {"OMP_NUM_THREADS": "1"}}
    printed = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, **options).stdout
    assert "prompts a second" in printed
    assert printed.endswith("loaded:\n")


def test_every_gradient_casts_the_weights_anew():
    """A graph that was recorded without the casts would go on using the first weights."""
    model, plan = shocks().untrained("compact", on_gpus=False, **SMALL)
    team = Team(model, replace(plan, bfloat16=True), shocks())
    (episode,), losses = ready_made(team, 1), []
    with full_precision():
        for _ in range(2):
            losses.append(team.learners[0].player.loss(episode).item())
            model.trunk.blocks[0].mlp.out.bias.data += 1
    assert losses[0] != losses[1]
