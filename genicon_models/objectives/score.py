"""Proper scores, the default. Errors are scaled so that a question's norm is its root mean square."""

from typing import Any

import torch
from jaxtyping import Float
from torch import Tensor, nn

from genicon_models.learning.episodes import Episode
from genicon_models.learning.methods import Player, method_for
from genicon_models.learning.plan import Plan
from genicon_models.model import OperatorModel

ENERGY_WEIGHT = 0.25


def squared_error(errors: Float[Tensor, "prompt question sample cell"]) -> Float[Tensor, " prompt"]:
    """Least at the posterior predictive's mean. Any other power would give a kind of median."""
    return errors.square().sum(dim=-1).mean(dim=(1, 2))


def crps_and_energy(
    errors: Float[Tensor, "prompt question sample cell"],
) -> tuple[Float[Tensor, " prompt"], Float[Tensor, " prompt"]]:
    """E‖z′−z‖ − ½E‖z′−z″‖, least at the posterior predictive itself: for each cell alone, and for whole functions.

    For the latter, questions are scored singly and together. Only the joint score tells the doubt about the operator,
    which questions share, from the noise of each pair.
    """
    prompts, questions, samples, cells = errors.shape
    first, second = torch.triu_indices(samples, samples, offset=1, device=errors.device)
    identity = torch.eye(samples, device=errors.device, dtype=errors.dtype)
    # Each sample's gap to the truth, and then those between every two, in one product.
    gaps = torch.cat([identity, identity[first] - identity[second]]) @ errors.movedim(2, 0).flatten(1)
    absolute, squares = _Sizes.apply(gaps.view(-1, prompts, questions, cells))
    norms = ((squares + 1e-14).sqrt().mean(dim=2) + (squares.mean(dim=2) + 1e-14).sqrt()) / 2
    sizes = torch.stack([absolute.mean(dim=2) / cells**0.5, norms], dim=1)
    crps, energy = sizes[:samples].mean(dim=0) - sizes[samples:].mean(dim=0) / 2
    return crps, energy


def sample_score(errors: Float[Tensor, "prompt question sample cell"]) -> Float[Tensor, " prompt"]:
    """Strictly proper. The energy score alone sees little of where along a curve the spread belongs."""
    crps, energy = crps_and_energy(errors)
    return crps + ENERGY_WEIGHT * energy


class _Sizes(torch.autograd.Function):
    """Sums of absolute values and of squares. Autograd would go over the gaps twice as often."""

    @staticmethod
    def forward(context: Any, gaps: Float[Tensor, "*gaps cell"]) -> tuple[Float[Tensor, "*gaps"], ...]:
        context.save_for_backward(gaps)
        return gaps.abs().sum(dim=-1), gaps.norm(dim=-1).square()

    @staticmethod
    def backward(context: Any, *gradients: Float[Tensor, "*gaps"]) -> Float[Tensor, "*gaps cell"]:
        (gaps,), (absolute, squares) = context.saved_tensors, gradients
        return gaps.sign().mul_(absolute[..., None]).addcmul_(gaps, 2 * squares[..., None])


class Objective(nn.Module):
    def __init__(self, model: OperatorModel, bfloat16: bool) -> None:
        super().__init__()
        self.model, self.in_bfloat16 = model, bfloat16
        self.score = sample_score if model.spec.architecture.generative else squared_error

    def forward(self, episode: Episode) -> Float[Tensor, ""]:
        context = self.model.read(episode.batch, self.in_bfloat16)
        errors = []
        for name, generated in self.model.generate(context, episode.noise, self.in_bfloat16).items():
            cells = slice(None, None, self.model.scored_stride(name))
            wanted = (episode.answers[name] - generated.baseline)[..., cells].float()
            known = ~wanted.isnan()
            count = known.sum(dim=-1, keepdim=True).clamp_min(1)
            weight = known / (self.model.unit_of_error(context, name).float() * count.sqrt())
            errors.append(
                (episode.measured(name, generated)[..., cells] - wanted.nan_to_num()[:, :, None]) * weight[:, :, None]
            )
        if slope_weight := self.model.slope_weight:
            errors += [slope_weight * each.diff() for each in errors]
        score = self.score(torch.cat(errors, dim=-1) if len(errors) > 1 else errors[0]).mean()
        return score + self.model.own_loss(context, episode.answers)


def players(model: OperatorModel, plan: Plan) -> list[Player]:
    architecture, loss = model.spec.architecture, Objective(model, plan.bfloat16)
    samples = (2 if model.samples_are_dear else 4) if architecture.generative else 1
    return [Player(loss=loss, groups=model.parameter_groups(), method=method_for(architecture), samples=samples)]
