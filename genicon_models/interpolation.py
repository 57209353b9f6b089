"""Values between the points of a variable's grid."""

import torch
from jaxtyping import Float64, Int
from torch import Tensor

from genicon_models.spec import Variable


def stencil(
    variable: Variable, points: Float64[Tensor, "*points"], nodes: int
) -> tuple[Int[Tensor, "*points node"], Float64[Tensor, "*points node"]]:
    """Grid indices and Lagrange weights that interpolate at `points` through the nearest `nodes`."""
    grid = points.new_tensor(variable.grid)
    size, nodes = len(grid), min(nodes, len(grid))
    offsets = torch.arange(nodes, device=points.device)
    first = torch.searchsorted(grid, points.contiguous(), right=True) - nodes // 2
    if not variable.period:
        first = first.clamp(0, size - nodes)
    unwrapped = first[..., None] + offsets
    indices = unwrapped % size
    positions = grid[indices] + (variable.period or 0.0) * (unwrapped // size).double()

    to_point = (points[..., None] - positions)[..., None, :]
    between = positions[..., :, None] - positions[..., None, :]
    factors = torch.where(offsets[:, None] == offsets, 1.0, to_point / between)
    return indices, factors.prod(dim=-1)
