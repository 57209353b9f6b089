"""Components that were found from noisy points are jagged, and lack those that the noise hid.

A network can do no better than its basis. So where the components are smooth but for their own sampling error,
they are replaced by their projection on a few polynomials or waves, and all of those are kept.
"""

import torch
from jaxtyping import Float64
from torch import Tensor

from genicon_models.spec import Axis

MOST_TERMS = 24
SPARE_TERMS = 2
# Multiples of the sampling error: above the first a term is signal, and above the second the rest is not just noise.
SIGNAL, ROUGH = 8, 3
# The size given to a direction that the data could not show, as a share of the noise.
HIDDEN = 0.3


def smoothed(
    axis: Axis,
    mean: Float64[Tensor, " grid"],
    loadings: Float64[Tensor, "grid factor"],
    centred: Float64[Tensor, "function grid"],
    noise: Float64[Tensor, " grid"],
    share_seen: float,
) -> tuple[Float64[Tensor, " grid"], Float64[Tensor, "grid _"], Float64[Tensor, "function grid"]]:
    """The mean, the loadings and the centred functions; unchanged if they are rough in themselves."""
    variance = float(noise.square().mean())
    span = _smooth_span(axis, torch.column_stack([loadings, mean]), variance / (len(centred) * share_seen))
    if span is None:
        return mean, loadings, centred
    inside = span.T @ loadings
    covariance = inside @ inside.T + HIDDEN**2 * variance * torch.eye(len(inside))
    return mean @ span @ span.T, span @ torch.linalg.cholesky(covariance), centred @ span @ span.T


def _smooth_span(
    axis: Axis, curves: Float64[Tensor, "grid curve"], sampling_variance: float
) -> Float64[Tensor, "grid term"] | None:
    """Orthonormal functions that hold the `curves`; None if a few will not."""
    size, count = curves.shape
    terms = min(MOST_TERMS, size // 2)
    orders, places = torch.arange(terms), torch.arange(size, dtype=torch.float64)[:, None]
    if axis.period:
        family = torch.cos(2 * torch.pi * places / size * ((orders + 1) // 2) - torch.pi / 2 * (orders % 2))
    else:
        family = torch.special.legendre_polynomial_p(2 * places / (size - 1) - 1, orders)
    span = torch.linalg.qr(family).Q
    along = span.T @ curves
    rest = (curves - span @ along).square().sum() / (size - terms)
    kept = int((orders * (along.square().sum(dim=1) > SIGNAL * rest)).max()) + 1 + SPARE_TERMS
    kept += bool(axis.period) and kept % 2 == 0
    return span[:, :kept] if kept <= terms and rest <= ROUGH * count * sampling_variance else None
