"""Short cuts to the commonest ways in which a posterior is not Gaussian. The head alone is very slow to find them."""

import torch
from jaxtyping import Float, Float64
from torch import Tensor, nn

from genicon_models.codec import Codec
from genicon_models.networks.gaussians import Gaussian

# An answer counts as near an edge of the training data within this many of its standard deviations.
NEAR_EDGE = 6
# Keeps the optimiser's noise in the tails small.
GAIN = 0.2


class Edges(nn.Module):
    """How near an answer comes to the least and to the greatest values in the training data, anywhere on its grid.

    A prior with bounds cuts the posterior off there.
    """

    extremes: Float64[Tensor, "2 grid"]

    def __init__(self, points: int) -> None:
        super().__init__()
        self.register_buffer("extremes", torch.zeros(2, points, dtype=torch.float64))

    @torch.no_grad()
    def forward(self, codec: Codec, answer: Gaussian) -> Float[Tensor, "prompt question 2"]:
        products = (codec.basis[:, :, None] * codec.basis[:, None]).flatten(1)
        spread = (answer.covariance.flatten(-2) @ products.T + codec.noise.square()).sqrt()
        mean = codec.complete(answer.mean)
        lowest, highest = ((mean - extreme) / spread for extreme in self.extremes)
        margins = torch.stack([lowest.amin(dim=-1), -highest.amax(dim=-1)], dim=-1)
        return (NEAR_EDGE - margins.float()).clamp(0, 2 * NEAR_EDGE)


class Tails(nn.Module):
    """Widens standard normal noise, and bends it towards a uniform law or away from one."""

    def __init__(self, width: int, coefficients: int) -> None:
        super().__init__()
        self.amounts = nn.Linear(width, 2 * coefficients)
        for weights in self.parameters():
            nn.init.zeros_(weights)

    def forward(
        self, tokens: Float[Tensor, "prompt question 1 width"], normal: Float[Tensor, "prompt question sample rank"]
    ) -> Float[Tensor, "prompt question sample rank"]:
        wider, flatter = (GAIN * self.amounts(tokens)).chunk(2, dim=-1)
        uniform = 3**0.5 * torch.erf(normal / 2**0.5)
        return (1 + wider) * normal + 4 * flatter * (uniform - normal)
