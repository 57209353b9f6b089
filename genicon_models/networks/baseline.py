"""What a question's own readings say of its answer, and how much they leave to the network."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Float64
from torch import Tensor

from genicon_models.codec import LEAST_NOISE, Codec, Encoding

# Readings that leave this share of the spread in doubt count as much as the network does.
SETTLED = 1e-2


@dataclass(frozen=True)
class Baseline:
    """A sample is `values`, plus `share` times the network's output, plus `doubt` times a normal number."""

    values: Float64[Tensor, "prompt question grid"]
    share: Float[Tensor, "prompt question grid"]
    doubt: Float[Tensor, "prompt question grid"]

    @staticmethod
    def where_settled(codec: Codec, encoding: Encoding, demos: int) -> "Baseline":
        """The network predicts the whole answer, and given readings take over only where they settle it.

        Far from them their completion is erratic, and having to cancel it would make a begun run worse than none.
        """
        completed, (before, after) = codec.complete(encoding.coefficients[:, demos:]), codec.variances(encoding, demos)
        added_precision = (1 / after.clamp_min(LEAST_NOISE**2) - 1 / before.clamp_min(LEAST_NOISE**2)).relu()
        share = 1 / (1 + added_precision * SETTLED**2)
        return Baseline(completed + share * (codec.mean - completed), share, (1 - share) * after.sqrt() * codec.spread)

    @staticmethod
    def everywhere(codec: Codec, encoding: Encoding, demos: int) -> "Baseline":
        """As models of format 1 were trained."""
        completed = codec.complete(encoding.coefficients[:, demos:])
        ones = torch.ones_like(completed, dtype=torch.float32)
        return Baseline(completed, ones, 0 * ones)
