"""Whether a prompt's readings are of a kind that the model was trained on."""

import torch
from jaxtyping import Bool, Float, Float64
from torch import Tensor
from torch.nn.functional import pad

from genicon_models.batch import Batch, Readings
from genicon_models.codec import Codec, Encoding, jaggedness
from genicon_models.interpolation import stencil
from genicon_models.model import Context, OperatorModel

# A multiple of the largest value in the training sample.
TOO_LARGE = 1.5
# A share of the variable's spread, beyond the error of its basis and of interpolation.
TOO_ROUGH = 0.02
MEAN_OF_NOISE = 0.8  # the mean size of a standard normal number
FEWEST_READINGS = 5
LEADING = 5


def unlike_training(model: OperatorModel, context: Context) -> dict[str, Bool[Tensor, "prompt question"]]:
    """Where each reason holds, of the question or of one of its demos."""
    demos, found = context.batch.demos, {}
    for name, codec in model.codecs.items():
        encoding = context.encodings[name]
        rough = _too_rough(codec, context.batch.readings[name], encoding)
        large = ~(encoding.features.abs().amax(dim=(2, 3)) <= TOO_LARGE * codec.largest + 1e-3)
        found[f"{name} is rougher or noisier than anything in the training data"] = rough
        found[f"{name} is far outside the training data in size or shape"] = large & ~rough
    return {reason: flags[:, demos:] | flags[:, :demos].any(dim=1, keepdim=True) for reason, flags in found.items()}


def smallness(model: OperatorModel, batch: Batch) -> dict[str, Float64[Tensor, "prompt _"]]:
    """How many times smaller than usual each variable is: in the demos together, and in each question.

    It is 0 where the readings are too few to tell, or are all zero, which is the same in any units.
    """
    signs = {}
    for name, codec in model.codecs.items():
        readings = batch.readings[name]
        seen = (readings.seen & reaches_far(codec, readings)[:, None])[readings.design]
        parts = torch.stack([(readings.values * seen).square().sum(dim=-1), seen.sum(dim=-1)])
        usual = codec.mean.square().mean() + codec.spread**2
        groups = {"demos": parts[..., : batch.demos].sum(dim=-1, keepdim=True), "question": parts[..., batch.demos :]}
        for group, (squares, count) in groups.items():
            telling = (squares > 0) & (count >= min(FEWEST_READINGS, codec.variable.size))
            signs[f"small_{group} {name}"] = (usual * count / squares).sqrt().where(telling, 0)
    return signs


def excess(model: OperatorModel, batch: Batch) -> dict[str, Float64[Tensor, "prompt question"]]:
    """How many spreads above and below its usual level each variable gets, in a question or in its demos."""
    signs = {}
    for name, codec in model.codecs.items():
        readings = batch.readings[name]
        offsets = (readings.values - codec.mean.mean()) / codec.spread * readings.seen[readings.design]
        for side, most in (("above", offsets.amax(dim=-1)), ("below", -offsets.amin(dim=-1))):
            in_demos = pad(most[:, : batch.demos], (1, 0)).amax(dim=1, keepdim=True)
            signs[f"{side} {name}"] = most[:, batch.demos :].maximum(in_demos)
    return signs


def oddness(model: OperatorModel, context: Context) -> dict[str, Float[Tensor, "prompt 1"]]:
    """Of the demos' answers on average: how noisy, and how far along each way of their leading components.

    A prior has edges, as where a decay would turn into growth, which no mean and covariance show.
    """
    demos, signs = context.batch.demos, {}
    for name in model.spec.predicted if demos else ():
        encoding = context.encodings[name]
        if model.spec.variables[name].noisy:
            signs[f"noisy {name}"] = encoding.doubt[:, :demos, 0, -2].exp().mean(dim=1, keepdim=True)
        if model.spec.architecture.patches == 1:
            for index, along in enumerate(encoding.features[:, :demos, 0, :LEADING].mean(dim=1).split(1, dim=1)):
                signs |= {f"odd {name} +{index}": along, f"odd {name} -{index}": -along}
    return signs


def reaches_far(codec: Codec, readings: Readings) -> Bool[Tensor, " design"]:
    """Over half of the grid: a short stretch of a sound curve may well be near zero."""
    nearest = stencil(codec.variable, readings.points, 1)[0][..., 0]
    last, first = (
        nearest.where(readings.seen, 0).amax(dim=1),
        nearest.where(readings.seen, codec.variable.size).amin(dim=1),
    )
    return 2 * (last - first + 1) >= codec.variable.size


def _too_rough(codec: Codec, readings: Readings, encoding: Encoding) -> Bool[Tensor, "prompt pair"]:
    indices, weights = (part[readings.design] for part in stencil(codec.variable, readings.points, codec.nodes))
    completed = codec.complete(encoding.coefficients)
    fitted = completed.gather(-1, indices.flatten(-2)).view_as(weights)
    seen, rounding = readings.seen[readings.design], readings.rounding[readings.design]
    # Not squared, or a jump between two grid points would count as noise.
    misfit = (((fitted * weights).sum(dim=-1) - readings.values) * seen).abs().sum(dim=-1)
    allowed = TOO_ROUGH * codec.spread + 5 * (codec.noise.max() + codec.roughness) + rounding / 2
    # A basis of full rank follows noise exactly, and leaves no misfit to see.
    jagged = jaggedness(completed) > TOO_LARGE * codec.most_jagged + codec.noise.max() + rounding
    return (misfit > MEAN_OF_NOISE * allowed * seen.sum(dim=-1)) | (jagged & (codec.patches > 1))
