"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradients.

These networks have many small matrices, so all of one shape are updated together.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.optim.optimizer import ParamsT

from pipeline.training.replay import Replay

EPSILON = 1e-8
# Added to the Gram matrix of unit columns in each pass of Cholesky's QR. The first keeps it positive definite.
SHIFTS = (1e-11, 0.0, 0.0)


class Soap(torch.optim.Optimizer):
    def __init__(
        self, params: ParamsT, lr: float, betas: tuple[float, float], weight_decay: float, precondition_frequency: int
    ) -> None:
        settings = {"lr": lr, "betas": betas, "weight_decay": weight_decay}
        # `step` is the number of the next one.
        super().__init__(params, settings | {"precondition_frequency": precondition_frequency, "step": 1})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group, (stacks, rates, move) in zip(self.param_groups, self._by_group, strict=True):
            step, (first, second), rate = group["step"], group["betas"], group["lr"]
            size = rate * (1 - second**step) ** 0.5 / (1 - first**step)
            rates[0].fill_(size)
            rates[1].fill_(1 - rate * group["weight_decay"])
            move()
            if step % group["precondition_frequency"] == 0:
                for stack in stacks:
                    stack.turn_bases()
            group["step"] += 1

    @cached_property
    def _by_group(self) -> list[tuple[list["_Stack"], Float[Tensor, "2"], Callable[[], None]]]:
        """Made at the first step, when a checkpoint's state is there to take over."""
        return [self._prepare(group["params"], group["betas"]) for group in self.param_groups]

    def _prepare(
        self, weights: Sequence[Tensor], betas: tuple[float, float]
    ) -> tuple[list["_Stack"], Float[Tensor, "2"], Callable[[], None]]:
        shapes = dict.fromkeys(each.shape for each in weights)
        stacks = [_Stack([each for each in weights if each.shape == shape], self.state) for shape in shapes]
        # In a tensor, so that a graph sees them change.
        rates = torch.zeros(2, device=weights[0].device if weights else None)

        def move() -> None:
            for stack in stacks:
                stack.move(betas, *rates)

        return stacks, rates, Replay(move) if rates.is_cuda else move


class _Stack:
    """Weights of one shape. Each one's state, which is what checkpoints hold, is a view into the stack's."""

    def __init__(self, weights: list[Tensor], states: Mapping[Tensor, dict[str, Any]]) -> None:
        self.weights = weights
        own = [states[each] or _first_state(each) for each in weights]
        self.mean, self.square = (torch.stack([state[key] for state in own]) for key in ("exp_avg", "exp_avg_sq"))
        sides = range(2 if weights[0].dim() == 2 else 0)
        self.moments, self.bases = (
            [torch.stack([state[key][side] for state in own]) for side in sides] for key in ("GG", "Q")
        )
        for index, each in enumerate(weights):
            states[each].update(
                exp_avg=self.mean[index],
                exp_avg_sq=self.square[index],
                GG=[moment[index] for moment in self.moments],
                Q=[basis[index] for basis in self.bases],
            )

    def move(self, betas: tuple[float, float], size: Float[Tensor, ""], kept: Float[Tensor, ""]) -> None:
        gradient = torch.stack([each.grad for each in self.weights])  # type: ignore[misc]
        self.mean.lerp_(gradient, 1 - betas[0])
        self.square.lerp_(_in_bases(gradient, self.bases).square(), 1 - betas[1])
        adam = _in_bases(self.mean, self.bases) / (self.square.sqrt() + EPSILON)
        moved = (torch.stack(self.weights) - size * _in_bases(adam, [basis.mT for basis in self.bases])) * kept
        torch._foreach_copy_(self.weights, moved.unbind())
        for side, moment in enumerate(self.moments):
            rows = gradient.mT if side else gradient
            moment.baddbmm_(rows, rows.mT, beta=betas[1], alpha=1 - betas[1])

    def turn_bases(self) -> None:
        """One round of power iteration, with the largest eigenvalues first."""
        for side, (moment, basis) in enumerate(zip(self.moments, self.bases, strict=True)):
            pulled = moment @ basis
            order = (basis * pulled).sum(dim=1).argsort(descending=True, stable=True)
            self.square.copy_(self.square.take_along_dim(order.unsqueeze(2 - side), dim=1 + side))
            pulled = pulled.take_along_dim(order[:, None], dim=2)
            basis.copy_(orthonormal_by_cholesky(pulled) if pulled.is_cuda else torch.linalg.qr(pulled).Q)


def _first_state(weights: Tensor) -> dict[str, Any]:
    """Eigenbases start as the identity. A first gradient has low rank, so rounding would choose most of its own."""
    identities = [torch.eye(side, device=weights.device) for side in weights.shape if weights.dim() == 2]
    zeros = torch.zeros_like(weights)
    return {"exp_avg": zeros, "exp_avg_sq": zeros, "GG": [0 * each for each in identities], "Q": identities}


def _in_bases(
    stack: Float[Tensor, "weight *shape"], bases: Sequence[Float[Tensor, "weight _ _"]]
) -> Float[Tensor, "weight *shape"]:
    return bases[0].mT @ stack @ bases[1] if bases else stack


def orthonormal_by_cholesky(columns: Float[Tensor, "weight side side"]) -> Float[Tensor, "weight side side"]:
    """The Q of a QR factorisation. On a GPU torch's own takes the matrices one at a time, and is far slower."""
    found, identity = columns.double(), torch.eye(columns.shape[-1], dtype=torch.float64, device=columns.device)
    for shift in SHIFTS:
        found = found / found.norm(dim=1, keepdim=True)
        factor = torch.linalg.cholesky_ex(found.mT @ found + shift * identity).L
        found = torch.linalg.solve_triangular(factor.mT, found, upper=True, left=False)
    singular = ~((found.mT @ found - identity).abs().amax(dim=(1, 2)) < 1e-7)
    found = found.to(columns.dtype)
    found[singular] = torch.linalg.qr(columns[singular]).Q
    return found
