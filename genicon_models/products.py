"""Products and inverses of many small matrices, in forms for which a GPU need not wait for the host."""

from functools import reduce
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import one_hot

FEW_DESIGNS = 16
FEW_ENTRIES = 2**17


def times_own(
    rows: Float[Tensor, "pair row _"], design: Int[Tensor, " pair"], *matrices: Float[Tensor, "design _ _"]
) -> Float[Tensor, "pair row _"]:
    """Each pair's rows times the matrices of its design, in turn."""
    designs = len(matrices[0])
    if designs == 1:
        return reduce(torch.matmul, (each[0] for each in matrices), rows)
    if designs > FEW_DESIGNS or len(design) * matrices[0][0].numel() < FEW_ENTRIES:
        return reduce(torch.bmm, (each[design] for each in matrices), rows)
    if not rows.is_cpu:
        # A GPU does the work for every design sooner than it tells the host which are needed.
        every = reduce(torch.matmul, matrices, rows.flatten(0, 1)).unflatten(1, rows.shape[:2])
        return every.take_along_dim(design[None, :, None, None], dim=0)[0]
    order = design.argsort(stable=True)
    groups = rows.index_select(0, order).split(design.bincount().tolist())
    found = torch.cat([reduce(torch.matmul, (each[at] for each in matrices), group) for at, group in enumerate(groups)])
    return torch.empty_like(found).index_copy_(0, order, found)


def rows_of(table: Float[Tensor, "row width"], index: Int[Tensor, "*index"]) -> Float[Tensor, "*index width"]:
    """Of a short, learned table. A GPU would add up the gradient of indexing one entry at a time."""
    return one_hot(index, len(table)).to(table.dtype) @ table


def inverse_of_lower(factor: Float[Tensor, "*matrices side side"]) -> Float[Tensor, "*matrices side side"]:
    identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    return torch.linalg.solve_triangular(factor, identity, upper=False)


def positive_inverse(matrix: Float[Tensor, "*matrices side side"]) -> Float[Tensor, "*matrices side side"]:
    """Of positive definite matrices."""
    return _PositiveInverse.apply(matrix)


class _PositiveInverse(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, matrix: Float[Tensor, "*matrices side side"]) -> Float[Tensor, "*matrices side side"]:
        root = inverse_of_lower(torch.linalg.cholesky_ex(matrix).L)
        context.save_for_backward(inverse := root.mT @ root)
        return inverse

    @staticmethod
    def backward(context: Any, gradient: Float[Tensor, "*matrices side side"]) -> Float[Tensor, "*matrices side side"]:
        (inverse,) = context.saved_tensors
        return -inverse @ gradient @ inverse
