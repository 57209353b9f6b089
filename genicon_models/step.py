"""One optimisation step, and the schedules of its learning rate."""

import math
from collections.abc import Sequence

import torch
from jaxtyping import Float
from torch import Tensor, nn

from genicon_models.episodes import Episode

WARM_UP_STEPS = 50
WARM_UP_SHARE = 0.01


def power_decay(step: int, progress: float, power: float, share: float = 1.0) -> float:
    """A share of the peak rate: a short warm-up, then down to zero at the end of the budget."""
    return share * min(1.0, (step + 1) / WARM_UP_STEPS) * (1 - progress) ** power


def cosine_decay(step: int, progress: float) -> float:
    """The schedule of the paper's Table 4."""
    if progress < WARM_UP_SHARE:
        return progress / WARM_UP_SHARE
    return 0.5 + 0.5 * math.cos(math.pi * (progress - WARM_UP_SHARE) / (1 - WARM_UP_SHARE))


def take_step(
    objective: nn.Module,
    optimiser: torch.optim.Optimizer,
    episode: Episode,
    rates: Sequence[float],
    longest: float,
    weight: float,
) -> Float[Tensor, ""]:
    """Returns the loss. Each of the optimiser's groups has its own rate, and its gradient is cut to the norm `longest`.

    Workers' gradients are averaged, so one with a larger share needs a `weight` above 1.
    """
    optimiser.zero_grad()
    loss = objective(episode) * weight
    loss.backward()
    for group, rate in zip(optimiser.param_groups, rates, strict=True):
        group["lr"] = rate
        nn.utils.clip_grad_norm_(group["params"], longest, foreach=True)
    optimiser.step()
    return loss.detach()
