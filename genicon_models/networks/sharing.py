"""The doubt that a prompt's questions have in common, for a network whose answers start out as Gaussians."""

from collections.abc import Sequence

import torch
from jaxtyping import Float, Int
from torch import Tensor, nn

from genicon_models.networks.equations import small_mlp
from genicon_models.products import positive_inverse
from genicon_models.spec import OPERATOR_NOISE

FIRST_TURN = 0.3
# In standard deviations. A wilder error tells of a badly solved question, not of what questions share.
LARGEST_ERROR = 4


class Sharing(nn.Module):
    """Turns the operator's part of η into the pair's, by a rotation. So no single answer's law changes.

    It acts on the `leading` of the answer's standardised coefficients: the first few of each variable.
    """

    leading: Int[Tensor, " leading"]

    def __init__(self, inputs: int, width: int, ranks: Sequence[int]) -> None:
        super().__init__()
        places = [place for rank in ranks for place in range(rank)]
        self.register_buffer("leading", torch.tensor(places).argsort(stable=True)[:OPERATOR_NOISE], persistent=False)
        self.describe = small_mlp(inputs, width)
        self.out = nn.Linear(width, len(self.leading) * OPERATOR_NOISE, bias=False)
        nn.init.zeros_(self.out.weight)

    def forward(
        self, found: Float[Tensor, "prompt question input"]
    ) -> tuple[Float[Tensor, "prompt question leading leading"], Float[Tensor, "prompt question leading operator"]]:
        """What multiplies the pair's part of η, and the operator's: the rows of a Cayley transform."""
        identity = torch.eye(len(self.leading), OPERATOR_NOISE, device=found.device)
        turn = self.out(self.describe(found).tanh()).unflatten(-1, identity.shape) + FIRST_TURN * identity
        square = identity @ identity.T
        twice = 2 * positive_inverse(square + turn @ turn.mT)
        return twice - square, twice @ turn

    def mixed(
        self,
        noise: Float[Tensor, "prompt question sample noise"],
        own: Float[Tensor, "prompt question leading leading"],
        common: Float[Tensor, "prompt question leading operator"],
    ) -> Float[Tensor, "prompt question sample noise"]:
        """The operator's part is then spent, and comes back as zeros."""
        operator, pair = noise[..., :OPERATOR_NOISE], noise[..., OPERATOR_NOISE:].clone()
        both = torch.cat([pair.index_select(-1, self.leading), operator], dim=-1)
        pair.index_copy_(-1, self.leading, both @ torch.cat([own, common], dim=-1).mT.detach())
        return nn.functional.pad(pair, (OPERATOR_NOISE, 0))

    def loss(
        self,
        common: Float[Tensor, "prompt question leading operator"],
        errors: Float[Tensor, "prompt question coefficient"],
        resolved: Float[Tensor, "prompt question coefficient"],
    ) -> Float[Tensor, ""]:
        """Least squares between the products of two questions' errors and their covariance, less a constant.

        A true answer shows the share `resolved` of each standardised error. A score of samples would find the same
        covariance, but far too slowly.
        """
        loadings = common * resolved.index_select(-1, self.leading)[..., None]
        shown = errors[..., None, :].index_select(-1, self.leading).clamp(-LARGEST_ERROR, LARGEST_ERROR) @ loadings
        return (_over_pairs(loadings.mT @ loadings) - 2 * _over_pairs(shown)).mean() / common[0].numel()


def _over_pairs(parts: Float[Tensor, "prompt question _ _"]) -> Float[Tensor, " prompt"]:
    """The inner products of every two different questions' parts, summed."""
    return (parts.sum(dim=1).square() - parts.square().sum(dim=1)).sum(dim=(-2, -1))
