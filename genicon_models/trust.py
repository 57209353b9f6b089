"""Whether a prompt's readings are of a kind that the model was trained on."""

import torch
from jaxtyping import Bool
from torch import Tensor

from genicon_models.batch import Readings
from genicon_models.codec import Codec, Encoding, jaggedness
from genicon_models.interpolation import stencil
from genicon_models.model import Context, OperatorModel

# A multiple of the largest value in the training sample.
TOO_LARGE = 1.5
# A share of the variable's spread, beyond the error of its basis and of interpolation.
TOO_ROUGH = 0.02


def reasons_to_doubt(model: OperatorModel, context: Context) -> list[list[str]]:
    """For each question of each prompt, why not to trust its answer; empty where nothing was found."""
    demos = context.batch.demos
    found: dict[str, Bool[Tensor, "prompt pair"]] = {}
    for name, codec in model.codecs.items():
        encoding = context.encodings[name]
        rough = _too_rough(codec, context.batch.readings[name], encoding)
        large = ~(encoding.features.abs().amax(dim=(2, 3)) <= TOO_LARGE * codec.largest + 1e-3)
        found[f"{name} is rougher or noisier than anything in the training data"] = rough
        found[f"{name} is far outside the training data in size or shape"] = large & ~rough
    flags = torch.stack(list(found.values()), dim=-1)
    flags = flags[:, demos:] | flags[:, :demos].any(dim=1, keepdim=True)
    return [
        ["; ".join(reason for reason, raised in zip(found, question, strict=True) if raised) for question in prompt]
        for prompt in flags.tolist()
    ]


def _too_rough(codec: Codec, readings: Readings, encoding: Encoding) -> Bool[Tensor, "prompt pair"]:
    indices, weights = (part[readings.design] for part in stencil(codec.variable, readings.points, codec.nodes))
    completed = codec.complete(encoding.coefficients)
    fitted = completed.gather(-1, indices.flatten(-2)).view_as(weights)
    seen, rounding = readings.seen[readings.design], readings.rounding[readings.design]
    misfit = (((fitted * weights).sum(dim=-1) - readings.values) * seen).square().sum(dim=-1)
    allowed = TOO_ROUGH * codec.spread + 5 * (codec.noise.max() + codec.roughness) + rounding / 2
    # A basis of full rank follows noise exactly, and leaves no misfit to see.
    jagged = jaggedness(completed) > TOO_LARGE * codec.most_jagged + codec.noise.max() + rounding
    return (misfit > allowed**2 * seen.sum(dim=-1)) | (jagged & (codec.patches > 1))
