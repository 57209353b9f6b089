"""How each network is optimised: the optimiser, the schedule of its rate, and the clipping of its gradient."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from genicon_models.learning.soap import Soap
from genicon_models.spec import Architecture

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


@dataclass(frozen=True, kw_only=True)
class Method:
    optimiser: type[torch.optim.Optimizer]
    betas: tuple[float, float]
    options: Mapping[str, Any]
    schedules: Sequence[Callable[[int, float], float]]  # for the groups of parameters, in turn
    longest_gradient: float
    updates_per_step: int = 1


@dataclass(frozen=True, kw_only=True)
class Player:
    """A network that an objective trains. Its `loss` takes an episode with so many `samples` of each question."""

    loss: nn.Module
    groups: Sequence[Sequence[nn.Parameter]]
    method: Method
    samples: int = 1
    critic: nn.Module | None = None  # part of no model, so it is saved with its optimiser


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
    schedules=(partial(power_decay, power=3.0), partial(power_decay, power=1.0, share=0.2)),
)
# SOAP's cost is cubic in the sides of a matrix, and these networks have long ones.
TOKEN_PER_POINT = Method(
    optimiser=torch.optim.AdamW,
    betas=(0.9, 0.999),
    options={"foreach": True},
    schedules=[cosine_decay],
    longest_gradient=1.0,
)


def method_for(architecture: Architecture) -> Method:
    if architecture.token_per_point:
        return TOKEN_PER_POINT
    method = LEAST_SQUARES if architecture.network == "least_squares" else COMPACT
    # An expert's gradient is only its share of the whole.
    return replace(method, longest_gradient=method.longest_gradient / max(1, architecture.kinds))
