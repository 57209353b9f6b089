"""Which expert a prompt goes to: the one whose Gaussian finds its demos likeliest."""

from collections.abc import Mapping, Sequence

import torch
from jaxtyping import Float64, Int
from torch import Tensor, nn

from genicon_models.codec import Codec, Encoding

# In shares of each coefficient's size over all kinds. No Gaussian is narrower, since none is exactly right.
FLOOR = 2e-3
# In nats. The last expert takes every prompt that no other explains this much better.
HEAD_START = 3.0


class Router(nn.Module):
    """Each Gaussian is over the coefficients of all of a pair's variables together."""

    means: Float64[Tensor, "expert coefficient"]
    roots: Float64[Tensor, "expert coefficient coefficient"]

    def __init__(self, experts: int, coefficients: int) -> None:
        super().__init__()
        self.register_buffer("means", torch.zeros(experts, coefficients, dtype=torch.float64))
        self.register_buffer("roots", torch.zeros(experts, coefficients, coefficients, dtype=torch.float64))

    def fit(self, codecs: Mapping[str, Codec], samples: Sequence[Mapping[str, Float64[Tensor, "_ _"]]]) -> None:
        for mean, root, sample in zip(self.means, self.roots, samples, strict=True):
            pairs = torch.cat([codec.project(sample[name]) for name, codec in codecs.items()], dim=1)
            mean.copy_(pairs.mean(dim=0))
            root.copy_(torch.linalg.cholesky(pairs.T.cov() + FLOOR**2 * torch.eye(len(mean))))

    @torch.no_grad()
    def forward(self, encodings: Sequence[Encoding], demos: int) -> Int[Tensor, "prompt expert"]:
        """The experts, likeliest first.

        Exact for any gaps: an encoding holds its readings' likelihood, times a standard normal prior.
        """
        prompts, identity = len(encodings[0].design), torch.eye(self.means.shape[1]).to(self.means)
        designs = torch.stack([each.design[:, :demos].flatten() for each in encodings], dim=1)
        found = torch.cat([each.coefficients[:, :demos].flatten(0, 1) for each in encodings], dim=1)
        evidence = found.new_zeros(len(found), len(self.means))
        distinct, which = designs.unique(dim=0, return_inverse=True) if demos else (designs, designs)
        for index, design in enumerate(distinct.tolist()):
            factor = torch.block_diag(*(each.factor[at] for each, at in zip(encodings, design, strict=True)))
            precision, rows = factor @ factor.T - identity, (which == index).nonzero()[:, 0]
            inner = torch.linalg.cholesky_ex(identity + self.roots.mT @ precision @ self.roots).L
            apart = found[rows] - self.means[:, None]
            pull = apart @ precision + found[rows]
            explained = torch.linalg.solve_triangular(inner, (pull @ self.roots).mT, upper=False).square().sum(dim=1)
            volume = inner.diagonal(dim1=1, dim2=2).log().sum(dim=1, keepdim=True)
            evidence[rows] = ((explained - (apart * (pull + found[rows])).sum(dim=-1)) / 2 - volume).T
        total = evidence.view(prompts, demos, len(self.means)).sum(dim=1).nan_to_num(-torch.inf)
        total[:, -1] += HEAD_START
        return total.argsort(dim=1, descending=True, stable=True)
