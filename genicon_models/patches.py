"""Cutting a variable's grid into half-overlapping windows, one for each token of a pair."""

import math
from collections.abc import Iterable

import torch
from jaxtyping import Float64, Int
from torch import Tensor

from genicon_models.components import POINTS_PER_PATCH, Components
from genicon_models.spec import Architecture, Variable

MAX_PATCHES = 32
MAX_TILES_PER_SIDE = 6


def choose_patches(components: Iterable[Components], wanted: int | None) -> tuple[int, dict[str, int]]:
    """The number of patches, and their tiling if some variable has two coordinates."""
    parts = list(components)
    rough = [part.variable for part in parts if not part.is_smooth()]
    planes = [part.variable for part in parts if len(part.variable.axes) > 1]
    if wanted == 1 or not (wanted or rough):
        return 1, {}
    if not planes:
        return wanted or min(MAX_PATCHES, max(variable.size for variable in rough) // POINTS_PER_PATCH), {}
    plane = max(planes, key=lambda variable: variable.size)
    if wanted:
        first = min(
            range(1, wanted + 1),
            key=lambda count: (wanted % count > 0, abs(count**2 * plane.shape[1] / plane.shape[0] - wanted)),
        )
        counts = [first, wanted // first]
    else:
        counts = [min(MAX_TILES_PER_SIDE, max(1, size // POINTS_PER_PATCH)) for size in plane.shape]
    return math.prod(counts), dict(zip(plane.coordinates, counts, strict=True)) if math.prod(counts) > 1 else {}


def windows(
    variable: Variable, architecture: Architecture
) -> tuple[Int[Tensor, "patch point"], Float64[Tensor, "patch point"]]:
    """Each window's indices into the flattened grid, and weights that blend the windows into one function."""
    tiling = architecture.tiling or {(variable.coordinates or ("",))[0]: architecture.patches}
    places = torch.unravel_index(torch.arange(architecture.patches), tuple(tiling.values()))
    indices = torch.zeros(architecture.patches, 1, dtype=torch.long)
    taper = torch.ones(1, dtype=torch.float64)
    for axis in variable.axes:
        size, count = len(axis.grid), tiling.get(axis.name, 1)
        width = min(size, 2 * -(-size // count))
        # Along a coordinate that is not tiled, every window holds the whole axis.
        place = dict(zip(tiling, places, strict=True)).get(axis.name, torch.zeros_like(places[0]))
        starts = place * size // count if axis.period else place * (size - width) // max(1, count - 1)
        along = (starts[:, None] + torch.arange(width)) % size
        indices = (indices[:, :, None] * size + along[:, None]).flatten(1)
        taper = torch.outer(
            taper, torch.sin(torch.pi * (torch.arange(width) + 0.5) / width).double().square()
        ).flatten()
    blend = taper.expand(indices.shape)
    return indices, blend / indices.flatten().bincount(blend.flatten())[indices]
