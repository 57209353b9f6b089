"""Each network that a run trains, with its loss and its optimiser, kept in step across the ranks."""

import io
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import cycle, islice
from typing import Any

import safetensors.torch
import torch
import torch.distributed as dist
from jaxtyping import Float
from torch import Tensor, nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from genicon_models.adversarial import CriticLoss, GeneratorLoss
from genicon_models.episodes import Episode
from genicon_models.model import OperatorModel
from genicon_models.networks.critics import untrained_critic
from genicon_models.objectives import Objective
from genicon_models.step import cosine_decay, power_decay, take_step
from pipeline.training.job import CRITIC_STATE, CRITIC_WEIGHTS, STATE, Checkpoint
from pipeline.training.plan import Plan
from pipeline.training.soap import Soap


@dataclass(frozen=True, kw_only=True)
class Method:
    optimiser: type[torch.optim.Optimizer]
    betas: tuple[float, float]
    options: Mapping[str, Any]
    schedules: Sequence[Callable[[int, float], float]]  # for the groups of parameters, in turn
    longest_gradient: float
    updates_per_step: int = 1


COMPACT = Method(
    optimiser=Soap,
    betas=(0.9, 0.99),
    options={"precondition_frequency": 20},
    schedules=[partial(power_decay, power=1.0)],
    longest_gradient=1.0,
)
# The equations' error follows the rate down through several orders of magnitude, so it stays long at the small ones.
# The head's signal is faint, and at their rate it would learn only to ignore its inputs.
LEAST_SQUARES = replace(
    COMPACT,
    betas=(0.95, 0.99),
    schedules=(
        partial(power_decay, power=3.0),
        partial(power_decay, power=1.0, share=0.2),
    ),
)
# The paper's Table 4.
GENERATOR = Method(
    optimiser=torch.optim.AdamW,
    betas=(0.5, 0.9),
    options={"foreach": True},
    schedules=[cosine_decay],
    longest_gradient=10.0,
)
CRITIC = replace(GENERATOR, betas=(0.0, 0.9), updates_per_step=5)
# SOAP's cost is cubic in the sides of a matrix, and these networks have long ones.
TOKEN_PER_POINT = replace(GENERATOR, betas=(0.9, 0.999), longest_gradient=1.0)


class Learner:
    def __init__(self, loss: nn.Module, method: Method, plan: Plan, critic: nn.Module | None = None) -> None:
        """A `critic` is part of no model, so it is saved with its optimiser."""
        self.method, self.peak_rate, self.critic = method, plan.learning_rate, critic
        self.updates_per_step, self.state_file = method.updates_per_step, CRITIC_STATE if critic else STATE
        parts = loss.model.parameter_groups() if isinstance(loss, Objective) else [list(loss.parameters())]
        groups: list[dict[str, Any]] = [{"params": part} for part in parts]
        self.schedules = list(islice(cycle(method.schedules), len(groups)))
        for group, schedule in zip(groups, self.schedules, strict=True):
            group["weight_decay"] = plan.weight_decay * (schedule is method.schedules[-1])
        self.loss = DistributedDataParallel(loss, forward_sync_buffers=False, gradient_as_bucket_view=True)
        # Each matrix is updated by one rank and sent to the others. That divides SOAP's cost among them,
        # and keeps their weights equal even where unlike processors would find unlike eigenvectors.
        self.optimiser = ZeroRedundancyOptimizer(
            groups,
            method.optimiser,
            parameters_as_bucket_view=True,
            lr=plan.learning_rate,
            betas=method.betas,
            weight_decay=0.0,
            **method.options,
        )
        if method.optimiser is Soap:
            # SOAP takes its first eigenbases from its first gradient. That has low rank, so rounding would choose
            # most of them, and the steps would depend on the number of workers. Zeros give the identity.
            for weights in loss.parameters():
                weights.grad = torch.zeros_like(weights)
            self.optimiser.step()

    def settle(self, episode: Episode) -> None:
        """DDP lays its gradients out anew after one backward pass, and rounding follows the layout. With that pass
        made here, the first step after a checkpoint has the same bits as in an unbroken run."""
        self.loss(episode).backward()

    def update(self, episode: Episode, step: int, progress: float, weight: float) -> Float[Tensor, ""]:
        rates = [self.peak_rate * schedule(step, progress) for schedule in self.schedules]
        return take_step(self.loss, self.optimiser, episode, rates, self.method.longest_gradient, weight)

    def save(self) -> Checkpoint:
        """All ranks call this; only rank 0 gets the files."""
        self.optimiser.consolidate_state_dict(to=0)
        if dist.get_rank() != 0:
            return {}
        if (first := next(self.loss.parameters())).is_cuda:
            torch.cuda.synchronize(first.device)  # the state is still on its way to the host
        torch.save(self.optimiser.state_dict(), state := io.BytesIO())
        files = {self.state_file: state.getvalue()}
        if self.critic:
            weights = {name: tensor.cpu().clone() for name, tensor in self.critic.state_dict().items()}
            files[CRITIC_WEIGHTS] = safetensors.torch.save(weights)
        return files

    def load(self, checkpoint: Checkpoint, device: torch.device) -> None:
        self.optimiser.load_state_dict(torch.load(io.BytesIO(checkpoint[self.state_file]), device, weights_only=True))
        if self.critic:
            self.critic.load_state_dict(safetensors.torch.load(checkpoint[CRITIC_WEIGHTS]))


def learners_of(model: OperatorModel, plan: Plan) -> list[Learner]:
    """In the order of their turns. The model's own is last."""
    if plan.lipschitz:
        critic = untrained_critic(model, plan.seed)
        return [
            Learner(CriticLoss(model, critic, plan.lipschitz, plan.bfloat16), CRITIC, plan, critic),
            Learner(GeneratorLoss(model, critic, plan.bfloat16), GENERATOR, plan),
        ]
    methods = {"compact": COMPACT, "ring": COMPACT, "least_squares": LEAST_SQUARES}
    method = methods.get(plan.architecture.network, TOKEN_PER_POINT)
    # An expert's gradient is only its share of the whole.
    method = replace(method, longest_gradient=method.longest_gradient / max(1, plan.architecture.kinds))
    return [Learner(Objective(model, plan.bfloat16), method, plan)]
