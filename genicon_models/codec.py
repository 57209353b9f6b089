"""Between a variable's readings, at any points, and a fixed number of features per patch.

The training data give each variable a Gaussian description: a mean and a few principal components.
Conditioning it on the readings is one ridge solve, which absorbs uneven, missing and unordered points.
The network sees the result, and how uncertain each feature still is.
"""

from dataclasses import dataclass, replace

import torch
from jaxtyping import Float, Float64, Int
from torch import Tensor, nn

from genicon_models.batch import Readings
from genicon_models.components import Components
from genicon_models.interpolation import stencil
from genicon_models.patches import windows
from genicon_models.products import inverse_of_lower, times_own
from genicon_models.spec import Architecture, Variable

# Shares of the leading component's size, in a whole function and in a tile.
WHITENING_FLOOR = 1e-2
TILE_WHITENING_FLOOR = 1e-1
FEATURES_PER_TILE = 48
# The noise assumed in a reading, as a share of the variable's spread.
LEAST_NOISE = 1e-4


def jaggedness(functions: Float64[Tensor, "*functions grid"]) -> Float64[Tensor, "*functions"]:
    """The median second difference: noise raises it, and a few shocks do not."""
    if functions.shape[-1] < 3:
        return functions.new_zeros(functions.shape[:-1])
    return functions.diff(n=2).abs().median(dim=-1).values


@dataclass(frozen=True)
class Encoding:
    coefficients: Float64[Tensor, "prompt pair rank"]
    features: Float[Tensor, "prompt pair patch feature"]
    # Each feature's uncertainty and, for a noisy variable, how noisy these readings are and how many.
    doubt: Float[Tensor, "prompt pair patch doubt"]
    # The uncertainty left in the function's mean, as a share of what it was before any reading.
    mean_doubt: Float[Tensor, "prompt pair"]
    design: Int[Tensor, "prompt pair"]
    # Cholesky factors of the coefficients' precision, and their inverses.
    factor: Float64[Tensor, "design rank rank"]
    root: Float64[Tensor, "design rank rank"]

    def of_pairs(self, *index: Tensor | slice) -> "Encoding":
        by_pair = {key: value[index] for key, value in vars(self).items() if key not in ("factor", "root")}
        return replace(self, **by_pair)


class Codec(nn.Module):
    """With one patch the features are whitened components.

    With more they are the values in a window or, in two coordinates, a tile's own whitened components.
    """

    mean: Float64[Tensor, " grid"]
    basis: Float64[Tensor, "grid rank"]
    to_features: Float64[Tensor, "rank patch*feature"]
    from_features: Float[Tensor, "patch*feature grid"]
    spread: Float64[Tensor, ""]
    noise: Float64[Tensor, "*grid"]  # at each point, for a noisy variable
    roughness: Float64[Tensor, ""]
    largest: Float64[Tensor, ""]
    most_jagged: Float64[Tensor, ""]

    def __init__(self, variable: Variable, rank: int, architecture: Architecture) -> None:
        super().__init__()
        self.variable, self.architecture, self.patches = variable, architecture, architecture.patches
        self.width = rank if self.patches == 1 else windows(variable, architecture)[0].shape[1]
        if self.patches > 1 and len(variable.axes) > 1:
            self.width = min(self.width, FEATURES_PER_TILE)
        self.inputs = 2 * (self.width + variable.noisy)
        # Cubics would overshoot at the shocks and kinks for which patches are used.
        self.nodes = 4 if self.patches == 1 else 2
        size, features = variable.size, self.patches * self.width
        shapes = {
            "mean": (size,),
            "basis": (size, rank),
            "to_features": (rank, features),
            "noise": (size,) * variable.noisy,
        }
        for name, shape in (shapes | dict.fromkeys(["spread", "roughness", "largest", "most_jagged"], ())).items():
            self.register_buffer(name, torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("from_features", torch.zeros(features, size))

    def fit(self, components: Components) -> None:
        size, rank = self.basis.shape
        modes, sizes = components.modes[:, :rank], components.sizes[:rank]
        self.mean.copy_(components.mean)
        self.basis.copy_(modes * sizes)
        self.spread.copy_(components.sizes.norm() / size**0.5)
        noise = components.noise**2 + components.sizes[rank:].square().sum() / size + (LEAST_NOISE * self.spread) ** 2
        self.noise.copy_((noise if self.variable.noisy else noise.mean()).sqrt())
        gridded = components.sample.view(-1, *self.variable.shape)
        for axis, length in enumerate(self.variable.shape, start=1):
            if length > self.nodes:
                along = gridded.diff(n=self.nodes, dim=axis).square().mean().sqrt() / 2**self.nodes
                self.roughness.copy_(torch.hypot(self.roughness, along))
        if self.patches == 1:
            floored = torch.hypot(sizes, WHITENING_FLOOR * sizes[0])
            self.to_features.copy_(torch.diag(sizes / floored))
            self.from_features.copy_((modes * floored).T)
        else:
            self._fit_windows()
        coefficients = (components.sample - self.mean) @ modes / sizes
        self.largest.copy_((coefficients @ self.to_features).abs().max())
        self.most_jagged.copy_(jaggedness(components.sample).max())

    def _fit_windows(self) -> None:
        indices, blend = windows(self.variable, self.architecture)
        cut = self.basis[indices].mT
        if len(self.variable.axes) > 1:
            variances, modes = torch.linalg.eigh((cut.mT @ cut).mean(dim=0))
            sizes, modes = variances.flip(0)[: self.width].clamp_min(0).sqrt(), modes.flip(1)[:, : self.width]
            scales = torch.hypot(sizes, TILE_WHITENING_FLOOR * sizes[0])
        else:
            modes, scales = torch.eye(self.width, dtype=torch.float64), self.spread
        self.to_features.copy_((cut @ (modes / scales)).transpose(0, 1).flatten(1))
        pieces = ((modes * scales).T * blend[:, None]).float()
        self.from_features.view(self.patches, self.width, -1).scatter_(2, indices[:, None].expand_as(pieces), pieces)

    def encode(self, readings: Readings) -> Encoding:
        basis, mean, variance = self._at_readings(readings)
        weights = readings.seen / (variance + readings.rounding[:, None] ** 2 / 12)
        weighted = basis * weights[..., None]
        precision = weighted.mT @ basis.squeeze(0) + torch.eye(basis.shape[-1], device=basis.device)
        factor = torch.linalg.cholesky_ex(precision).L
        asked = torch.cat([self.to_features, self.basis.mean(dim=0)[:, None]], dim=1)
        remaining = ((root := inverse_of_lower(factor)) @ asked).square().sum(dim=1)
        remaining = (remaining / asked.square().sum(dim=0).clamp_min(1e-30)).float()
        by_patch, design = (self.patches, self.width), readings.design
        # The root spreads out the small values, which tell "known" from "nearly known".
        doubt, mean_doubt = (remaining[:, :-1] ** 0.25).unflatten(-1, by_patch)[design], remaining[:, -1].sqrt()[design]

        residuals = readings.values - (mean[0] if len(mean) == 1 else mean[design])
        whitened = times_own(residuals.flatten(0, 1)[:, None], design.flatten(), weighted, root.mT)
        coefficients = times_own(whitened, design.flatten(), root).view(*design.shape, root.shape[-1])
        if self.variable.noisy:
            # Chi-squared, with as many degrees of freedom as readings if they are as noisy as usual.
            surprise = (residuals.square() * weights[design]).sum(dim=-1) - whitened.square().sum(dim=-1).view_as(
                design
            )
            count = readings.seen.sum(dim=-1)[design].double()
            signs = torch.stack([((surprise.relu() + 1) / (count + 1)).log(), count.log1p() / 4], dim=-1).float()
            doubt = torch.cat([doubt, signs[:, :, None].expand(-1, -1, self.patches, -1)], dim=-1)
        features = (coefficients @ self.to_features).float().unflatten(-1, by_patch)
        return Encoding(coefficients, features, doubt, mean_doubt, design, factor, root)

    def unseen(self) -> Float[Tensor, " input"]:
        """The features and the doubt of a variable with no readings."""
        return (torch.arange(self.inputs, device=self.mean.device) // self.width == 1).float()

    def variances(
        self, encoding: Encoding, first: int
    ) -> tuple[Float[Tensor, " grid"], Float[Tensor, "prompt pair grid"]]:
        """At each point, in squared spreads: before any reading, and after those of each pair from `first` on."""
        root, design = encoding.root, encoding.design[:, first:]
        if len(root) > design.numel():
            root, design = root[design.flatten()], torch.arange(design.numel(), device=root.device).view_as(design)
        elif root.is_cpu:
            used, design = design.unique(return_inverse=True)
            root = root[used]
        basis = self.basis.T / self.spread
        after = (root @ basis).square().sum(dim=1)
        return basis.square().sum(dim=0).float(), after.float()[design]

    def _at_readings(
        self, readings: Readings
    ) -> tuple[Float64[Tensor, "design point rank"], Float64[Tensor, "design point"], Float64[Tensor, "design point"]]:
        """The basis, the mean and the noise's variance."""
        noise = self.noise.expand_as(self.mean).square()
        if not readings.points.is_floating_point():
            return self.basis[readings.points], self.mean[readings.points], noise[readings.points]
        indices, weights = stencil(self.variable, readings.points, self.nodes)
        basis = sum(weights[..., node, None] * self.basis[indices[..., node]] for node in range(weights.shape[-1]))
        assert isinstance(basis, Tensor)
        # Between grid points the interpolation errs, which is one more source of noise.
        between = self.roughness**2 * (1 - weights.square().sum(dim=-1)).abs()
        nearby = (weights.abs() * noise[indices]).sum(dim=-1) / weights.abs().sum(dim=-1)
        return basis, (weights * self.mean[indices]).sum(dim=-1), nearby + between

    def complete(self, coefficients: Float64[Tensor, "*pairs rank"]) -> Float64[Tensor, "*pairs grid"]:
        """The likeliest whole function, given only its own readings."""
        return self.mean + coefficients @ self.basis.T

    def project(self, functions: Float64[Tensor, "*pairs grid"]) -> Float64[Tensor, "*pairs rank"]:
        """The coefficients of whole functions."""
        return (functions - self.mean) @ (self.basis / self.basis.square().sum(dim=0))

    def decode(self, features: Float[Tensor, "*pairs patch feature"]) -> Float[Tensor, "*pairs grid"]:
        """A change to a function, in the user's units."""
        return features.flatten(-2) @ self.from_features
