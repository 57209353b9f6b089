"""One optimisation step."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from genicon_models.objectives import Episode

WARM_UP_STEPS = 50
MAX_GRADIENT_NORM = 1.0


def learning_rate(peak: float, step: int, progress: float) -> float:
    """A short warm-up, then a straight line to zero at the end of the budget."""
    return peak * min(1.0, (step + 1) / WARM_UP_STEPS) * (1 - progress)


def take_step(
    objective: nn.Module, optimiser: torch.optim.Optimizer, episode: Episode, rate: float, weight: float = 1.0
) -> Float[Tensor, ""]:
    """Returns the loss. Workers' gradients are averaged, so one with a larger share needs a `weight` above 1."""
    for group in optimiser.param_groups:
        group["lr"] = rate
    optimiser.zero_grad()
    loss = objective(episode) * weight
    loss.backward()
    nn.utils.clip_grad_norm_(objective.parameters(), MAX_GRADIENT_NORM, foreach=True)
    optimiser.step()
    return loss.detach()
