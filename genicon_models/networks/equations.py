"""From one pair to linear equations: their terms, and how much each counts."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

# Equations start out weighing far more than the prior, or the optimiser would first have to undo its pull.
FIRST_LOG_WEIGHT = 3.5
WHOLE_LOG_WEIGHT = 5
MAX_LOG_WEIGHT = 14


def small_mlp(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, width), nn.SiLU(), nn.Linear(width, width))


class Equations(nn.Module):
    """`shapes` has the rows and the unknowns of each system.

    The terms are quadratic in the pair's `values`, with no bend or normalisation in between, so that they can be met
    to many digits. Its `signs`, such as doubts, change only the weights. `bent` lets all inputs shape the terms freely.
    """

    def __init__(self, width: int, values: int, signs: int, shapes: list[tuple[int, int]], bent: bool) -> None:
        super().__init__()
        self.embed = nn.Linear(values + 1, width, bias=False)
        self.first, self.second, self.product = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.describe = small_mlp(values + signs, width)
        self.bend = nn.Parameter(torch.zeros(width, width)) if bent else None
        self.terms = nn.ModuleList(nn.Linear(width, rows * (unknowns + 1), bias=False) for rows, unknowns in shapes)
        self.weights = nn.ModuleList(nn.Linear(width, rows) for rows, _ in shapes)
        # At first each equation is about one unknown, and so starts as an ordinary layer would.
        self.start = nn.ParameterList(nn.functional.pad(torch.eye(*shape), (0, 1)) for shape in shapes)
        for terms, weights, start in zip(self.terms, self.weights, self.start, strict=True):
            terms.get_parameter("weight").data.view(*start.shape, -1)[:, :-1] *= 0.1
            nn.init.zeros_(weights.get_parameter("weight"))
            nn.init.constant_(weights.get_parameter("bias"), FIRST_LOG_WEIGHT)

    def forward(
        self,
        values: Float[Tensor, "prompt pair value"],
        signs: Float[Tensor, "prompt pair sign"],
        lack: Float[Tensor, "prompt pair 1"] | None = None,
    ) -> list[Float[Tensor, "prompt pair _ _"]]:
        """Each system's rows, with the right-hand side last.

        Given each pair's `lack` of readings, a pair that lacks none has equal weights on all its equations. If it could
        turn some off, training would perfect only as many as several demos need, and one demo would never be enough.
        """
        described = self.describe(torch.cat([values.detach(), signs], dim=-1)).tanh()
        hidden = self.embed(nn.functional.pad(values, (0, 1), value=1.0))
        if self.bend is not None:
            hidden = hidden + described @ self.bend.T
        hidden = hidden + self.product(self.first(hidden) * self.second(hidden))
        systems = []
        for terms, weights, start in zip(self.terms, self.weights, self.start, strict=True):
            logs = weights(described)
            if lack is not None:
                logs = WHOLE_LOG_WEIGHT - lack + (logs - FIRST_LOG_WEIGHT) * (2 * lack).tanh()
            weight = logs.clamp(-MAX_LOG_WEIGHT, MAX_LOG_WEIGHT).exp()
            systems.append((terms(hidden).unflatten(-1, start.shape) + start) * weight[..., None])
        return systems
