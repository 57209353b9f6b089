"""The gradient of one optimisation step, and the schedules of its learning rate."""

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


class Gradient:
    """Of all the weights, in one buffer that ends with the loss. So workers add up theirs in one message."""

    def __init__(self, objective: nn.Module, groups: Sequence[Sequence[nn.Parameter]], share: float = 1.0) -> None:
        """`share` is this worker's part of the global batch."""
        self.objective, self.share = objective, share
        self.weights = [each for group in groups for each in group]
        sizes = [each.numel() for each in self.weights]
        self.buffer: Float[Tensor, " entry"] = torch.zeros(sum(sizes) + 1, device=self.weights[0].device)
        self.groups = self.buffer[:-1].split([sum(each.numel() for each in group) for group in groups])
        for each, part in zip(self.weights, self.buffer[:-1].split(sizes), strict=True):
            each.grad = part.view_as(each)

    @property
    def loss(self) -> Float[Tensor, ""]:
        return self.buffer[-1]

    def compute(self, episode: Episode) -> None:
        loss = self.objective(episode) * self.share
        parts = [*torch.autograd.grad(loss, self.weights), loss.detach()]
        torch.cat([part.flatten() for part in parts], out=self.buffer)

    def clip(self, longest: float) -> None:
        """Each group by itself."""
        for group in self.groups:
            group.mul_((longest / group.norm()).clamp_max(1))
