"""SOAP (Vyas et al., 2024): Adam in the eigenbases of each weight matrix's gradients.

These networks have many small matrices, so all of one shape are updated together.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor
from torch.optim.optimizer import ParamsT

from genicon_models.learning.replay import Replay

EPSILON = 1e-8
# A matrix with a longer side is left to plain Adam, as vectors are.
LONGEST_SIDE = 10_000
# Added to the Gram matrix of unit columns in each pass of Cholesky's QR. The first keeps it positive definite.
SHIFTS = (1e-11, 0.0, 0.0)


class Soap(torch.optim.Optimizer):
    def __init__(
        self,
        params: ParamsT,
        lr: float,
        betas: tuple[float, float],
        weight_decay: float,
        precondition_frequency: int,
        replayed: bool = False,
    ) -> None:
        self.replayed = replayed
        settings = {"lr": lr, "betas": betas, "weight_decay": weight_decay}
        # `step` is the number of the next one.
        super().__init__(params, settings | {"precondition_frequency": precondition_frequency, "step": 1})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group, packed in zip(self.param_groups, self._packed, strict=True):
            step, (first, second), rate = group["step"], group["betas"], group["lr"]
            if packed:
                packed.size.fill_(-rate * (1 - second**step) ** 0.5 / (1 - first**step))
                packed.kept.fill_(1 - rate * group["weight_decay"])
                packed.move()
                if step % group["precondition_frequency"] == 0:
                    for stack in packed.stacks:
                        stack.turn_bases()
            group["step"] += 1

    @cached_property
    def _packed(self) -> list["_Packed | None"]:
        """Made at the first step, when a checkpoint's state is there to take over. A worker's group may be empty."""
        return [
            _Packed(group["params"], self.state, group["betas"], self.replayed) if group["params"] else None
            for group in self.param_groups
        ]


class _Packed:
    """A group's state in flat buffers. Each weight's own state, which is what checkpoints hold, is a view of them."""

    def __init__(
        self,
        weights: Sequence[Tensor],
        states: Mapping[Tensor, dict[str, Any]],
        betas: tuple[float, float],
        replayed: bool,
    ) -> None:
        self.weights, self.betas = sorted(weights, key=lambda each: each.shape), betas
        sizes = [each.numel() for each in self.weights]
        self.flat = {name: weights[0].new_zeros(sum(sizes)) for name in ("exp_avg", "exp_avg_sq", "given", "turned")}
        self.each = {
            name: [part.view_as(each) for part, each in zip(buffer.split(sizes), self.weights, strict=True)]
            for name, buffer in self.flat.items()
        }
        for name in ("exp_avg", "exp_avg_sq"):
            for each, view in zip(self.weights, self.each[name], strict=True):
                states[each][name] = view.copy_(states[each].get(name, view))
        self.stacks, end = list[_Stack](), 0
        for shape, alike in groupby(self.weights, key=lambda each: each.shape):
            own = [states[each] for each in alike]
            span = slice(end, end := end + len(own) * shape.numel())
            if len(shape) == 2 and max(shape) <= LONGEST_SIDE:
                self.stacks.append(_Stack({name: flat[span].view(-1, *shape) for name, flat in self.flat.items()}, own))
        # Tensors, so that a graph sees them change.
        self.size, self.kept = weights[0].new_zeros(2)
        self.move = Replay(self._move) if replayed else self._move

    def _move(self) -> None:
        mean, square, given, turned = self.flat.values()
        torch._foreach_copy_(self.each["given"], [each.grad for each in self.weights])  # type: ignore[misc]
        mean.lerp_(given, 1 - self.betas[0])
        for stack in self.stacks:
            stack.gather_moments(self.betas[1])
        self._turn("given", "turned")
        square.lerp_(turned.square_(), 1 - self.betas[1])
        self._turn("exp_avg", "turned")
        turned.div_(square.sqrt().add_(EPSILON)).mul_(self.size)
        self._turn("turned", "given", back=True)
        torch._foreach_add_(self.weights, self.each["given"])
        torch._foreach_mul_(self.weights, self.kept)

    def _turn(self, source: str, target: str, back: bool = False) -> None:
        self.flat[target].copy_(self.flat[source])
        for stack in self.stacks:
            left, right = stack.bases
            left, right = (left, right.mT) if back else (left.mT, right)
            torch.bmm(left.bmm(stack.views[source]), right, out=stack.views[target])


class _Stack:
    """Matrices of one shape."""

    def __init__(self, views: dict[str, Float[Tensor, "weight row column"]], states: list[dict[str, Any]]) -> None:
        # Eigenbases start as the identity. A first gradient has low rank, so rounding would choose most of its own.
        identities = [torch.eye(side, device=views["given"].device) for side in views["given"].shape[1:]]
        self.views = views
        self.moments, self.bases = (
            [torch.stack([state.get(key, first)[side] for state in states]) for side in range(2)]
            for key, first in (("GG", [0 * each for each in identities]), ("Q", identities))
        )
        for index, state in enumerate(states):
            state.update(GG=[each[index] for each in self.moments], Q=[each[index] for each in self.bases])

    def gather_moments(self, kept: float) -> None:
        for moment, rows in zip(self.moments, (self.views["given"], self.views["given"].mT), strict=True):
            moment.baddbmm_(rows, rows.mT, beta=kept, alpha=1 - kept)

    def turn_bases(self) -> None:
        """One round of power iteration, with the largest eigenvalues first."""
        square = self.views["exp_avg_sq"]
        for side, (moment, basis) in enumerate(zip(self.moments, self.bases, strict=True)):
            pulled = moment @ basis
            order = (basis * pulled).sum(dim=1).argsort(descending=True, stable=True)
            square.copy_(square.take_along_dim(order.unsqueeze(2 - side), dim=1 + side))
            pulled = pulled.take_along_dim(order[:, None], dim=2)
            batched = pulled.is_cuda and len(pulled) > 2
            basis.copy_(orthonormal_by_cholesky(pulled) if batched else torch.linalg.qr(pulled).Q)


def orthonormal_by_cholesky(columns: Float[Tensor, "weight side side"]) -> Float[Tensor, "weight side side"]:
    """The Q of a QR factorisation. On a GPU torch's own takes the matrices one at a time."""
    found, identity = columns.double(), torch.eye(columns.shape[-1], dtype=torch.float64, device=columns.device)
    for shift in SHIFTS:
        found = found / found.norm(dim=1, keepdim=True)
        factor = torch.linalg.cholesky_ex(found.mT @ found + shift * identity).L
        found = torch.linalg.solve_triangular(factor.mT, found, upper=True, left=False)
    singular = ~((found.mT @ found - identity).abs().amax(dim=(1, 2)) < 1e-7)
    found = found.to(columns.dtype)
    found[singular] = torch.linalg.qr(columns[singular]).Q
    return found
