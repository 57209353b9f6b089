"""Values between the points of a variable's grid."""

import torch
from jaxtyping import Float64, Int
from torch import Tensor

from genicon_models.spec import Axis, Variable


def stencil(
    variable: Variable, points: Float64[Tensor, "*points axis"], nodes: int
) -> tuple[Int[Tensor, "*points node"], Float64[Tensor, "*points node"]]:
    """Indices into the flattened grid, and weights that interpolate through the nearest `nodes` of each axis."""
    weights = points.new_ones(*points.shape[:-1], 1)
    indices = torch.zeros_like(weights, dtype=torch.long)
    for axis, positions in zip(variable.axes, points.unbind(dim=-1), strict=True):
        along, factors = _lagrange(axis, positions, nodes)
        indices = (indices[..., None] * len(axis.grid) + along[..., None, :]).flatten(-2)
        weights = (weights[..., None] * factors[..., None, :]).flatten(-2)
    return indices, weights


def _lagrange(
    axis: Axis, points: Float64[Tensor, "*points"], nodes: int
) -> tuple[Int[Tensor, "*points node"], Float64[Tensor, "*points node"]]:
    grid = points.new_tensor(axis.grid)
    size, nodes = len(grid), min(nodes, len(grid))
    offsets = torch.arange(nodes, device=points.device)
    first = torch.searchsorted(grid, points.contiguous(), right=True) - nodes // 2
    if not axis.period:
        first = first.clamp(0, size - nodes)
    unwrapped = first[..., None] + offsets
    indices = unwrapped % size
    positions = grid[indices] + (axis.period or 0.0) * (unwrapped // size).double()

    to_point = (points[..., None] - positions)[..., None, :]
    between = positions[..., :, None] - positions[..., None, :]
    factors = torch.where(offsets[:, None] == offsets, 1.0, to_point / between)
    return indices, factors.prod(dim=-1)
