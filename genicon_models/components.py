"""The Gaussian description of a variable, from a sample of its functions: a mean, principal components, noise."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Float64
from torch import Tensor

from genicon_models.factors import factors_with_gaps, factors_with_noise
from genicon_models.smoothing import smoothed
from genicon_models.spec import Variable

# A share of the leading component's size.
SMALLEST_COMPONENT = 2e-5
# One token cannot usefully hold more components than this, for each coordinate.
SMOOTH_RANK = 32
# The cost of encoding grows with the square of the rank, which two coordinates would make large.
MAX_RANK_IN_TWO_COORDINATES = 256
POINTS_PER_PATCH = 10


@dataclass(frozen=True)
class Components:
    variable: Variable
    mean: Float64[Tensor, " grid"]
    modes: Float64[Tensor, "grid component"]
    sizes: Float64[Tensor, " component"]
    noise: Float64[Tensor, " grid"]
    sample: Float64[Tensor, "function grid"]  # without its noise and gaps

    @staticmethod
    def of(variable: Variable, sample: Float[Tensor, "function grid"]) -> "Components":
        """From a `sample` in the user's units, to the network's. NaN marks a point that was not observed."""
        sample = torch.from_numpy(variable.scaled(sample.double().numpy()))
        level = sample.nanmean()
        mean = level.expand(variable.size) if variable.periodic else sample.nanmean(dim=0).nan_to_num(float(level))
        centred, noise = sample - mean, torch.zeros(variable.size, dtype=torch.float64)
        if (gaps := bool(centred.isnan().any())) or variable.noisy:
            seen = float((~centred.isnan()).double().mean())
            shift, loadings, noise, centred = (factors_with_gaps if gaps else factors_with_noise)(centred)
            mean = mean + shift * (not variable.periodic)
            if variable.noisy and len(variable.axes) == 1:
                mean, loadings, centred = smoothed(variable.axes[0], mean, loadings, centred, noise, seen)
            modes, sizes, _ = torch.linalg.svd(loadings, full_matrices=False)
        else:
            variances, modes = torch.linalg.eigh(centred.T @ centred / len(sample))
            modes, sizes = modes.flip(1), variances.flip(0).clamp_min(0).sqrt()
        # The floor keeps a variable that never varies from dividing by zero.
        sizes = sizes.clamp_min(1e-7 * float(mean.abs().max()) or 1e-30)
        return Components(variable, mean, modes, sizes, noise, mean + centred)

    def rank(self, patches: int) -> int:
        needed, axes = int((self.sizes >= SMALLEST_COMPONENT * self.sizes[0]).sum()), len(self.variable.axes)
        if patches == 1:
            return min(needed, 2 * SMOOTH_RANK * max(1, axes))
        return needed if axes < 2 else min(needed, MAX_RANK_IN_TWO_COORDINATES)

    def is_smooth(self) -> bool:
        """Whether one token can hold the variable."""
        if len(self.variable.axes) > 1:
            return int((self.sizes > 1e-2 * self.sizes[0]).sum()) <= 2 * SMOOTH_RANK
        return int((self.sizes > 1e-3 * self.sizes[0]).sum()) <= SMOOTH_RANK
