"""A CUDA graph cannot hold a step that reads values on the host, or sends any from it. No GPU is needed to see that."""

from contextlib import nullcontext

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from genicon_models import codec
from genicon_models.adversarial import CriticLoss, GeneratorLoss
from genicon_models.networks.critics import untrained_critic
from genicon_models.objectives import Objective
from genicon_models.step import Gradient
from tests.helpers import episodes_of, make_job


class NothingOnTheHost(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        tensors = [each for each in tree_leaves([arguments, result]) if isinstance(each, torch.Tensor)]
        assert all(each.is_meta or not each.dim() for each in tensors), operation
        return result


@pytest.mark.parametrize(
    ("store", "settings"),
    [
        ("poisson_store", {}),
        ("shock_store", {}),
        ("poisson_store", {"network": "least_squares"}),
        ("poisson_store", {"network": "least_squares", "exact_demos": True, "depth": 2}),
    ],
)
def test_a_step_runs_on_tensors_without_values(store, settings, request, monkeypatch):
    job = make_job(request.getfixturevalue(store), **{"batch": 8, "width": 32, "depth": 1} | settings)
    model, episodes = episodes_of(job)
    episode = episodes.at(1, range(8)).map(lambda tensor: tensor.to("meta"))
    critic = untrained_critic(model, 0).to("meta")
    model.to("meta")
    monkeypatch.setattr(codec, "_spare_the_sorting", lambda factor: True)
    monkeypatch.setattr(torch, "autocast", lambda *arguments, **options: nullcontext())
    for loss in (Objective(model, False), CriticLoss(model, critic, 1.0, False), GeneratorLoss(model, critic, False)):
        gradient = Gradient(loss, [list(loss.parameters())])
        with NothingOnTheHost():
            gradient.compute(episode)
