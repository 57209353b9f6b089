"""The scores that training minimises. Errors are scaled so that a question's norm is its root mean square."""

import torch
from jaxtyping import Float
from torch import Tensor, nn

from genicon_models.episodes import Episode
from genicon_models.model import OperatorModel

ENERGY_WEIGHT = 0.25


def squared_error(errors: Float[Tensor, "prompt question sample cell"]) -> Float[Tensor, " prompt"]:
    """Least at the posterior predictive's mean. Any other power would give a kind of median."""
    return errors.square().sum(dim=-1).mean(dim=(1, 2))


def energy_score(errors: Float[Tensor, "prompt question sample cell"]) -> Float[Tensor, " prompt"]:
    """E‖z′−z‖ − ½E‖z′−z″‖, least at the posterior predictive itself.

    Questions are scored singly and together. Only the joint score tells the doubt about the operator, which
    questions share, from the noise of each pair.
    """
    to_truth, between = errors.square().sum(dim=-1), _differences(errors).square().sum(dim=-1)

    def mean_norm(squares: Float[Tensor, "prompt question term"]) -> Float[Tensor, " prompt"]:
        singly, together = (squares + 1e-14).sqrt(), (squares.mean(dim=1) + 1e-14).sqrt()
        return 0.5 * (singly.mean(dim=(1, 2)) + together.mean(dim=1))

    return mean_norm(to_truth) - 0.5 * mean_norm(between)


def crps(errors: Float[Tensor, "prompt question sample cell"]) -> Float[Tensor, " prompt"]:
    """The energy score of each cell alone, scaled to be of a size with that of the whole function."""
    to_truth, between = (part.abs().sum(dim=-1).mean(dim=(1, 2)) for part in (errors, _differences(errors)))
    return (to_truth - 0.5 * between) / errors.shape[-1] ** 0.5


def sample_score(errors: Float[Tensor, "prompt question sample cell"]) -> Float[Tensor, " prompt"]:
    """Strictly proper. The energy score alone sees little of where along a curve the spread belongs."""
    return crps(errors) + ENERGY_WEIGHT * energy_score(errors)


def _differences(errors: Float[Tensor, "prompt question sample cell"]) -> Float[Tensor, "prompt question two cell"]:
    """Between every two samples. As a matrix product, whose gradient is much cheaper than indexing's."""
    first, second = torch.triu_indices(errors.shape[2], errors.shape[2], offset=1, device=errors.device)
    identity = torch.eye(errors.shape[2], device=errors.device, dtype=errors.dtype)
    return (identity[first] - identity[second]) @ errors


class Objective(nn.Module):
    """A model with its loss. This is the module that data parallelism wraps."""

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
