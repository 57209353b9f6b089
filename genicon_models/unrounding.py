"""What the rounding of a prompt's readings does to its answers, found by trying other values that round alike.

A network that has learned to settle its operator from exact demos magnifies their last digits, and knows it too little.
"""

from dataclasses import replace

import torch
from jaxtyping import Float, Float64
from torch import Tensor

from genicon_models.batch import Batch
from genicon_models.model import Generated, OperatorModel
from genicon_models.noise import shared_noise
from genicon_models.rounding import rounding_steps

TRIALS = 16
# As a share of a variable's spread. Finer rounding is lost in the network's own error.
FINEST = 5e-6


def rounding_effects(
    model: OperatorModel, batch: Batch, answers: dict[str, Generated], samples: int, seed: int
) -> dict[str, Float64[Tensor, "prompt question sample _"]]:
    """What to add to the samples of each answer. It is empty where nothing was rounded."""
    steps = _steps(model, batch)
    if not any(step.any() for step in steps.values()):
        return {}
    noise, trials = torch.zeros(*batch.task.shape, 1, model.spec.noise_width, device=model.device), []
    for trial in range(1, TRIALS + 1):
        readings = {
            name: replace(each, values=each.values + _offsets(each.values, steps[name], trial))
            for name, each in batch.readings.items()
        }
        trials.append(model.generate(model.read(replace(batch, readings=readings)), noise))
    weights = shared_noise(samples, TRIALS, seed).double().to(model.device) / TRIALS**0.5
    return {
        name: weights @ torch.stack([trial[name].baseline - answer.baseline for trial in trials], dim=2)
        for name, answer in answers.items()
    }


def _steps(model: OperatorModel, batch: Batch) -> dict[str, Float64[Tensor, "prompt pair 1"]]:
    """A scalar such as 0.5 may have been chosen, so none counts as coarser than the curves of its pair."""
    steps = {}
    for name, each in batch.readings.items():
        found = rounding_steps(each.values.flatten(0, 1).cpu().numpy(), model.spreads[name], FINEST)
        steps[name] = each.values.new_tensor(found).view(*each.design.shape, 1)
    curves = torch.stack([step * bool(model.spec.variables[name].axes) for name, step in steps.items()])
    return {name: step.minimum(curves.amax(dim=0)) for name, step in steps.items()}


def _offsets(
    values: Float[Tensor, "prompt pair point"], steps: Float64[Tensor, "prompt pair 1"], trial: int
) -> Float64[Tensor, "prompt pair point"]:
    """Uniform within half a step. A hash of each value, so that the order of demos and of prompts does not matter."""
    counts = (values / steps.where(steps > 0, 1)).round()
    return ((1e4 * (trial * (counts + 0.5)).sin()).remainder(1) - 0.5) * steps
