"""Linear equations with unit noise, and a Gaussian prior on their unknowns, give a Gaussian posterior."""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Float64
from torch import Tensor

from genicon_models.products import inverse_of_lower

# The likelihood is a Gaussian's until the squared distance is this far above its mean, and heavy-tailed from there.
# Otherwise one badly solved question would outweigh a whole batch. Student's would make every spread too narrow.
OUTLYING = 16


@dataclass(frozen=True)
class Gaussian:
    """Of z, given `left` z = `right` + N(0, I). Gradients reach the equations through `mean` and `surprise` alone."""

    left: Float64[Tensor, "*systems row unknown"]
    prior_precision: Float64[Tensor, "*#systems unknown unknown"]
    mean: Float64[Tensor, "*systems unknown"]
    # Standard normal rows times this have the posterior's covariance.
    root: Float64[Tensor, "*systems unknown unknown"]
    covariance: Float64[Tensor, "*systems unknown unknown"]

    @staticmethod
    def solving(
        equations: Float[Tensor, "*systems row column"],
        prior_mean: Float64[Tensor, "*#systems unknown"],
        prior_precision: Float64[Tensor, "*#systems unknown unknown"],
    ) -> "Gaussian":
        """The last column of `equations` is their right-hand side."""
        left, right = equations.double().split([prior_mean.shape[-1], 1], dim=-1)

        def pull(guess: Float64[Tensor, "*#systems unknown"]) -> Float64[Tensor, "*systems unknown"]:
            misfit = right - _times(left, guess)[..., None]
            return (left * misfit).sum(dim=-2) + _times(prior_precision, prior_mean - guess)

        with torch.no_grad():
            root = _root(left.mT @ left + prior_precision)
            covariance = root.mT @ root
            mean = prior_mean + _times(covariance, pull(prior_mean))
        # One more Newton step has the gradient of the whole solve, at a fraction of the cost.
        return Gaussian(left, prior_precision, mean + _times(covariance, pull(mean)), root, covariance)

    @property
    def variances(self) -> Float64[Tensor, "*systems unknown"]:
        return self.covariance.diagonal(dim1=-2, dim2=-1)

    @torch.no_grad()
    def given(
        self,
        basis: Float64[Tensor, "point unknown"],
        readings: Float64[Tensor, "*systems point"],
        weights: Float64[Tensor, "*systems point"],
    ) -> tuple[Float64[Tensor, "*systems unknown"], Float64[Tensor, "*systems unknown unknown"]]:
        """The mean and the covariance after noisy readings of `basis` z, whose precisions are `weights`."""
        added = (weights @ (basis[:, :, None] * basis[:, None]).flatten(1)).view_as(self.covariance)
        root = _root(self.left.mT @ self.left + self.prior_precision + added)
        covariance = root.mT @ root
        return self.mean + _times(covariance, (readings - self.mean @ basis.T) * weights @ basis), covariance

    @torch.no_grad()
    def standardised(
        self, truth: Float64[Tensor, "*systems unknown"], doubt: Float64[Tensor, "..."]
    ) -> tuple[Float64[Tensor, "*systems unknown"], Float64[Tensor, "*systems unknown"]]:
        """The row that `root` takes to the truth's error, and the share of each of its entries that `doubt` leaves."""
        identity = torch.eye(truth.shape[-1], dtype=truth.dtype, device=truth.device)
        inverse = torch.linalg.solve_triangular(self.root, identity, upper=True)
        return _times(inverse.mT, truth - self.mean), (1 - (inverse * (doubt @ inverse)).sum(dim=-2)).relu()

    def surprise(
        self, truth: Float64[Tensor, "*systems unknown"], doubt: Float64[Tensor, "..."], blur: Float64[Tensor, "..."]
    ) -> Float64[Tensor, "*systems"]:
        """The negative log-likelihood for each unknown, of a truth that is known to the covariance `doubt`.

        Equations gain nothing by being surer than the variances `blur`.
        """
        error, unknowns = truth - self.mean, truth.shape[-1]
        distance = (
            _times(self.left, error).square().sum(dim=-1)
            + (self.left @ (doubt + blur.diag_embed()) * self.left).sum(dim=(-2, -1))
            + (self.prior_precision * doubt).sum(dim=(-2, -1))
            + (error * _times(self.prior_precision, error)).sum(dim=-1)
        )
        # This has the gradient of the log-volume, and needs no derivative of a factorisation.
        narrowing = (self.left * (self.left.detach() @ self.covariance)).sum(dim=(-2, -1))
        volume = self.root.diagonal(dim1=-2, dim2=-1).log().sum(dim=-1) - (narrowing - narrowing.detach())
        limit = unknowns + OUTLYING
        return ((distance.clamp_max(limit) + limit * (distance / limit).clamp_min(1).log()) / 2 + volume) / unknowns


def _root(precision: Float64[Tensor, "*systems unknown unknown"]) -> Float64[Tensor, "*systems unknown unknown"]:
    """Upper triangular, so that the first row holds all that goes with the first and largest component."""
    factor = torch.linalg.cholesky_ex(precision.flip(-2, -1)).L
    return inverse_of_lower(factor).flip(-2, -1)


def _times(
    matrix: Float64[Tensor, "*#systems row column"], vector: Float64[Tensor, "*#systems column"]
) -> Float64[Tensor, "*systems row"]:
    """For matrices this small, quicker than a batched product."""
    return (matrix * vector[..., None, :]).sum(dim=-1)
