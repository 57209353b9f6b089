"""What training minimises. Errors are scaled so that a question's norm is its root mean square."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float
from torch import Tensor, nn

from genicon_models.batch import Batch
from genicon_models.model import OperatorModel

ENERGY_SAMPLES = 4
ENERGY_WEIGHT = 0.25


@dataclass(frozen=True)
class Episode:
    """A batch to learn from. `answers` are each predicted variable's values on its grid; NaN where not observed."""

    batch: Batch
    answers: dict[str, Float[Tensor, "prompt question _"]]
    noise: Float[Tensor, "prompt question sample noise"]
    point_noise: dict[str, Float[Tensor, "prompt question sample _"]]

    def to(self, device: torch.device) -> "Episode":
        answers, point_noise = (
            {name: values.to(device, non_blocking=True) for name, values in part.items()}
            for part in (self.answers, self.point_noise)
        )
        return Episode(self.batch.to(device), answers, self.noise.to(device, non_blocking=True), point_noise)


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

    is_qoi: Bool[Tensor, "task variable"]

    def __init__(self, model: OperatorModel, bfloat16: bool) -> None:
        super().__init__()
        self.model, self.in_bfloat16 = model, bfloat16
        self.score = sample_score if model.spec.architecture.generative else squared_error
        is_qoi = [[name in task.qoi for name in model.spec.predicted] for task in model.spec.tasks.values()]
        self.register_buffer("is_qoi", torch.tensor(is_qoi, device=model.device))

    def forward(self, episode: Episode) -> Float[Tensor, ""]:
        batch = episode.batch
        functions = self.model.generate(self.model.read(batch, self.in_bfloat16), episode.noise, self.in_bfloat16)
        errors = []
        for index, (name, generated) in enumerate(functions.items()):
            wanted, change = (episode.answers[name] - generated.baseline).float(), generated.change
            if generated.scatter is not None:
                change = change + generated.scatter * episode.point_noise[name]
            known = ~wanted.isnan() & self.is_qoi[batch.task, index, None]
            weight = known / (
                self.model.codecs[name].spread.float() * known.sum(dim=-1, keepdim=True).clamp_min(1).sqrt()
            )
            errors.append((change - wanted.nan_to_num()[:, :, None]) * weight[:, :, None])
        return self.score(torch.cat(errors, dim=-1) if len(errors) > 1 else errors[0]).mean()
