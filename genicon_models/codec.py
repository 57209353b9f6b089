"""Between a variable's readings, at any points, and a fixed number of features per patch.

The training data give each variable a Gaussian description: a mean and a few principal components.
Conditioning it on the readings is one ridge solve, which absorbs uneven, missing and unordered points.
The network sees the result, and how uncertain each feature still is.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Float64
from torch import Tensor, nn

from genicon_models.batch import Readings
from genicon_models.interpolation import stencil
from genicon_models.spec import Variable

# Shares of the leading component's size.
SMALLEST_COMPONENT = 2e-5
WHITENING_FLOOR = 1e-2
# The noise assumed in a reading, as a share of the variable's spread.
LEAST_NOISE = 1e-4
# One token cannot usefully hold more components than this.
SMOOTH_RANK = 32
POINTS_PER_PATCH = 10


def jaggedness(functions: Float64[Tensor, "*functions grid"]) -> Float64[Tensor, "*functions"]:
    """The median second difference: noise raises it, and a few shocks do not."""
    if functions.shape[-1] < 3:
        return functions.new_zeros(functions.shape[:-1])
    return functions.diff(n=2).abs().median(dim=-1).values


@dataclass(frozen=True)
class Components:
    """Principal components of a sample of one variable's functions."""

    mean: Float64[Tensor, " grid"]
    modes: Float64[Tensor, "grid component"]
    sizes: Float64[Tensor, " component"]
    sample: Float64[Tensor, "function grid"]

    @staticmethod
    def of(variable: Variable, sample: Float[Tensor, "function grid"]) -> "Components":
        sample = sample.double()
        mean = sample.mean().expand(sample.shape[1]) if variable.period else sample.mean(dim=0)
        centred = sample - mean
        variances, modes = torch.linalg.eigh(centred.T @ centred / len(sample))
        # The floor keeps a variable that never varies from dividing by zero.
        sizes = variances.flip(0).clamp_min(0).sqrt().clamp_min(1e-7 * float(mean.abs().max()) or 1e-30)
        return Components(mean, modes.flip(1), sizes, sample)

    def rank(self, patches: int) -> int:
        needed = int((self.sizes >= SMALLEST_COMPONENT * self.sizes[0]).sum())
        return needed if patches > 1 else min(needed, 2 * SMOOTH_RANK)

    def patches_needed(self) -> int:
        smooth = int((self.sizes > 1e-3 * self.sizes[0]).sum()) <= SMOOTH_RANK
        return 1 if smooth else min(32, len(self.mean) // POINTS_PER_PATCH)


@dataclass(frozen=True)
class Encoding:
    coefficients: Float64[Tensor, "prompt pair rank"]
    features: Float[Tensor, "prompt pair patch feature"]
    doubt: Float[Tensor, "prompt pair patch feature"]
    # The uncertainty left in the function's mean, as a share of what it was before any reading.
    mean_doubt: Float[Tensor, "prompt pair"]


class Codec(nn.Module):
    """With one patch the features are whitened components; with more, values in half-overlapping windows."""

    mean: Float64[Tensor, " grid"]
    basis: Float64[Tensor, "grid rank"]
    to_features: Float64[Tensor, "rank patch*feature"]
    from_features: Float[Tensor, "patch*feature grid"]
    spread: Float64[Tensor, ""]
    noise: Float64[Tensor, ""]
    roughness: Float64[Tensor, ""]
    largest: Float64[Tensor, ""]
    most_jagged: Float64[Tensor, ""]

    def __init__(self, variable: Variable, rank: int, patches: int) -> None:
        super().__init__()
        self.variable, self.patches = variable, patches
        size = len(variable.grid)
        self.width = rank if patches == 1 else min(size, 2 * -(-size // patches))
        # Cubics would overshoot at the shocks and kinks for which patches are used.
        self.nodes = 4 if patches == 1 else 2
        shapes = {"mean": (size,), "basis": (size, rank), "to_features": (rank, patches * self.width)}
        for name, shape in (
            shapes | dict.fromkeys(["spread", "noise", "roughness", "largest", "most_jagged"], ())
        ).items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("from_features", torch.zeros(patches * self.width, size))

    def fit(self, components: Components) -> None:
        size, rank = self.basis.shape
        modes, sizes = components.modes[:, :rank], components.sizes[:rank]
        self.mean.copy_(components.mean)
        self.basis.copy_(modes * sizes)
        self.spread.copy_(components.sizes.norm() / size**0.5)
        self.noise.copy_(torch.hypot(components.sizes[rank:].norm() / size**0.5, LEAST_NOISE * self.spread))
        if size > self.nodes:
            self.roughness.copy_(components.sample.diff(n=self.nodes).square().mean().sqrt() / 2**self.nodes)
        if self.patches == 1:
            floored = torch.hypot(sizes, WHITENING_FLOOR * sizes[0])
            self.to_features.copy_(torch.diag(sizes / floored))
            self.from_features.copy_((modes * floored).T)
        else:
            windows, blend = self._windows()
            self.to_features.copy_((windows @ self.basis).T / self.spread)
            self.from_features.copy_(blend * self.spread)
        coefficients = (components.sample - self.mean) @ modes / sizes
        self.largest.copy_((coefficients @ self.to_features).abs().max())
        self.most_jagged.copy_(jaggedness(components.sample).max())

    def encode(self, readings: Readings) -> Encoding:
        indices, weights = stencil(self.variable, readings.points, self.nodes)
        basis = sum(weights[..., node, None] * self.basis[indices[..., node]] for node in range(weights.shape[-1]))
        assert isinstance(basis, Tensor)
        mean = (weights * self.mean[indices]).sum(dim=-1)
        # Between grid points the interpolation errs, which is one more source of noise.
        variance = self.noise**2 + self.roughness**2 * (1 - weights.square().sum(dim=-1)).abs()
        variance = variance + readings.rounding[:, None] ** 2 / 12
        weighted = basis * (readings.seen / variance)[..., None]
        precision = weighted.mT @ basis + torch.eye(basis.shape[-1], device=basis.device)
        factor = torch.linalg.cholesky_ex(precision).L
        gains = torch.cholesky_solve(weighted.mT, factor).mT
        asked = torch.cat([self.to_features, self.basis.mean(dim=0)[:, None]], dim=1)
        remaining = torch.linalg.solve_triangular(factor, asked, upper=False).square().sum(dim=1)
        remaining = (remaining / asked.square().sum(dim=0).clamp_min(1e-30)).float()
        # The root spreads out the small values, which tell "known" from "nearly known".
        doubt, mean_doubt = remaining[:, :-1] ** 0.25, remaining[:, -1].sqrt()

        design = readings.design.flatten()
        order = design.argsort(stable=True)
        groups = (readings.values.flatten(0, 1) - mean[design])[order].split(design.bincount().tolist())
        coefficients = basis.new_empty(len(design), basis.shape[-1])
        coefficients[order] = torch.cat([group @ gain for group, gain in zip(groups, gains, strict=False)])
        coefficients = coefficients.unflatten(0, readings.design.shape)
        by_patch = (self.patches, self.width)
        features = (coefficients @ self.to_features).float().unflatten(-1, by_patch)
        return Encoding(
            coefficients, features, doubt.unflatten(-1, by_patch)[readings.design], mean_doubt[readings.design]
        )

    def complete(self, coefficients: Float64[Tensor, "*pairs rank"]) -> Float64[Tensor, "*pairs grid"]:
        """The likeliest whole function, given only its own readings."""
        return self.mean + coefficients @ self.basis.T

    def decode(self, features: Float[Tensor, "*pairs patch feature"]) -> Float[Tensor, "*pairs grid"]:
        """A change to a function, in the user's units."""
        return features.flatten(-2) @ self.from_features

    def at(
        self, functions: Float64[Tensor, "*pairs grid"], points: Float64[Tensor, " point"]
    ) -> Float64[Tensor, "*pairs point"]:
        indices, weights = stencil(self.variable, points, self.nodes)
        matrix = weights.new_zeros(len(points), len(self.mean)).scatter_add_(1, indices, weights)
        return functions @ matrix.T

    def _windows(self) -> tuple[Float64[Tensor, "feature grid"], Float64[Tensor, "feature grid"]]:
        """Matrices that cut a function into windows, and that blend windows into a function."""
        size, patch = len(self.mean), torch.arange(self.patches)
        if self.variable.period:
            starts = patch * size // self.patches
        else:
            starts = patch * (size - self.width) // (self.patches - 1)
        indices = ((starts[:, None] + torch.arange(self.width)) % size).flatten()
        windows = nn.functional.one_hot(indices, size).double()
        taper = torch.sin(torch.pi * (torch.arange(self.width) + 0.5) / self.width).square()
        blend = windows * taper.repeat(self.patches)[:, None]
        return windows, blend / blend.sum(dim=0)
