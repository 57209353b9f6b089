"""Factor analysis: a few components, and each point's noise, from functions with noise or gaps."""

import torch
from jaxtyping import Float64
from torch import Tensor

MAX_FACTORS = 32
MAX_ITERATIONS = 60
# Bounds the time that gaps take, as functions times points.
MOST_VALUES = 2**20
# A share of the variable's variance.
LEAST_NOISE = 1e-8

# What to add to the mean; the loadings; each point's noise; and the functions as the factors explain them.
Factors = tuple[
    Float64[Tensor, " grid"], Float64[Tensor, "grid factor"], Float64[Tensor, " grid"], Float64[Tensor, "_ grid"]
]


def factors_with_noise(centred: Float64[Tensor, "function grid"]) -> Factors:
    centred = _distinct(centred)
    count, size = centred.shape
    covariance = centred.T @ centred / count
    least = LEAST_NOISE * covariance.diag().mean() + 1e-60
    # What the other points cannot predict of a point is a first estimate of its noise.
    noise = 1 / torch.linalg.inv(covariance + least * torch.eye(size)).diag()
    noise = noise * count / (count - size) if count > 2 * size else covariance.diag() / 100 + least
    for _ in range(4):
        variances, modes = torch.linalg.eigh(covariance / torch.outer(noise, noise).sqrt())
        kept = variances >= min(variances[-1], 1 + _chance_level(size, float(count)))
        loadings = noise.sqrt()[:, None] * modes[:, kept] * (variances[kept] - 1).clamp_min(1e-6).sqrt()
        noise = (covariance.diag() - loadings.square().sum(dim=1)).clamp_min(least)
    weighted = loadings / noise[:, None]
    scores = torch.linalg.solve(weighted.T @ loadings + torch.eye(loadings.shape[1]), (centred @ weighted).T)
    return torch.zeros_like(noise), loadings, noise.sqrt(), (loadings @ scores).T


def factors_with_gaps(centred: Float64[Tensor, "function grid"]) -> Factors:
    """By expectation–maximisation. NaN marks a gap."""
    centred = _distinct(centred)[: max(2048, MOST_VALUES // centred.shape[1])]
    seen, values = (~centred.isnan()).double(), centred.nan_to_num()
    together = (seen.T @ seen).clamp_min(1)
    covariance = values.T @ values / together
    least = LEAST_NOISE * covariance.diag().mean() + 1e-60
    variances, modes = torch.linalg.eigh(covariance)
    loadings = (modes * variances.clamp_min(least).sqrt())[:, -MAX_FACTORS:]
    noise, shift = covariance.diag() / 10 + least, torch.zeros_like(variances)
    chance = _chance_level(len(noise), float(together.mean()))

    for _ in range(MAX_ITERATIONS):
        rank, weights = loadings.shape[1], seen / noise
        products = (loadings[:, :, None] * loadings[:, None]).flatten(1)
        doubt = torch.cholesky_inverse(
            torch.linalg.cholesky((weights @ products).view(-1, rank, rank) + torch.eye(rank))
        )
        scores = (doubt @ ((values - shift) * weights @ loadings)[..., None])[..., 0]
        # A last factor that is always 1 stands for the mean.
        scores = torch.nn.functional.pad(scores, (0, 1), value=1.0)
        moments = torch.nn.functional.pad(doubt, (0, 1, 0, 1)) + scores[:, :, None] * scores[:, None]
        summed = (seen.T @ moments.flatten(1)).view(-1, rank + 1, rank + 1) + 1e-9 * torch.eye(rank + 1)
        fitted = torch.linalg.solve(summed, matched := values.T @ scores)
        before, noise = noise, ((values.square().sum(dim=0) - (fitted * matched).sum(dim=1)) / together.diag())
        noise = noise.clamp_min(least)
        # Standardising the scores again, which EM alone does very slowly, is what makes this converge.
        centre = scores.mean(dim=0)
        spread = torch.linalg.cholesky((moments.mean(dim=0) - torch.outer(centre, centre))[:-1, :-1])
        shift = fitted @ centre
        modes, sizes, _ = torch.linalg.svd(fitted[:, :-1] @ spread / noise.sqrt()[:, None], full_matrices=False)
        moved = (noise / before).log().abs().mean()
        # While the noise is still falling, a factor that looks lost in it may not be.
        kept = sizes**2 >= min(sizes[0] ** 2, chance if moved < 0.05 else 1e-4)
        loadings = (noise.sqrt()[:, None] * modes * sizes)[:, kept]
        if moved < 1e-3 and kept.all():
            break
    return shift, loadings, noise.sqrt(), scores @ fitted.T - shift


def _chance_level(size: int, count: float) -> float:
    """The variance, in units of the noise, that a sample this small shows in its largest direction by chance."""
    return 1.5 * ((1 + (size / count) ** 0.5) ** 2 - 1)


def _distinct(functions: Float64[Tensor, "function grid"]) -> Float64[Tensor, "distinct grid"]:
    """A repeated function's noise would pass for signal."""
    _, which = functions.nansum(dim=1).unique(return_inverse=True)
    first = torch.full((int(which.max()) + 1,), len(which)).scatter_reduce(0, which, torch.arange(len(which)), "amin")
    return functions[first.sort().values]
