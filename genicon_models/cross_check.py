"""How badly a model predicts what a prompt shows: each demo from the others, and a begun answer from the demos."""

import math
from dataclasses import replace

import torch
from jaxtyping import Bool, Float64, Int
from torch import Tensor

from genicon_models.batch import Batch, Readings
from genicon_models.codec import Codec
from genicon_models.collation import SAMPLE_BUDGET
from genicon_models.interpolation import stencil
from genicon_models.model import Context, Generated, OperatorModel
from genicon_models.noise import shared_noise
from genicon_models.resemblance import reaches_far
from genicon_models.spec import LARGEST_LOG

# Demos are held out a third at a time, so that the work grows only with their number.
FOLDS = 3
SAMPLES = 24
MOST_POINTS = 24
# What so few samples cannot show of a covariance, as a share of each point's variance.
UNSPANNED = 0.005
# An error below this share of a variable's spread is no sign of trouble.
NEGLIGIBLE = 2e-3
# Keeps a curve with few free directions from looking bad by chance.
SPARE_FREEDOM = 3
# One demo in this many counts as the worst, or a long prompt would always have a bad one.
DEMOS_PER_WORST = 16


def cross_check(model: OperatorModel, context: Context) -> dict[str, Float64[Tensor, "prompt #question"]]:
    """Each sign is about 1 or less where the model's spread explains its errors."""
    batch, signs = context.batch, dict[str, Tensor]()
    (prompts, questions), demos = batch.task.shape, batch.demos
    most = model.spec.architecture.max_demos
    # In an order that follows from their content.
    order = sum(each.coefficients[:, :demos].sum(dim=-1) for each in context.encodings.values())
    assert isinstance(order, Tensor)
    order = order.argsort(dim=1)
    fold = math.ceil(demos / FOLDS)
    if demos:
        unaided = _misfits(model, batch, order[:, None, ::fold], 0)[:, :, 0]
        signs |= dict(zip(("unaided", "high", "low", "faint"), map(_geometric_mean, unaided), strict=True))
    if demos > 1 and most:
        others = min(demos - fold, most)
        turns = (torch.arange(0, demos, fold)[:, None] + torch.arange(-others, fold)) % demos
        misfits = _misfits(model, batch, order[:, turns], others)[0].flatten(1)[:, :demos]
        signs["typical"] = _geometric_mean(misfits)
        signs["worst"] = misfits.topk(math.ceil(demos / DEMOS_PER_WORST)).values[:, -1:]
    if any((_is_asked(model, batch, name) & _has_readings(batch, name)).any() for name in model.spec.predicted):
        own = torch.arange(demos, demos + questions, device=order.device).expand(prompts, -1)
        chosen = torch.cat([order[:, :most], own], dim=1)
        signs["begun"] = _misfits(model, batch, chosen[:, None], min(demos, most))[0, :, 0]
    return signs


def _geometric_mean(misfits: Float64[Tensor, "prompt demo"]) -> Float64[Tensor, "prompt 1"]:
    return misfits.log1p().mean(dim=1, keepdim=True).expm1()


def _is_asked(model: OperatorModel, batch: Batch, name: str) -> Bool[Tensor, "prompt question"]:
    return torch.tensor([name in task.qoi for task in model.spec.tasks.values()], device=model.device)[batch.task]


def _has_readings(batch: Batch, name: str) -> Bool[Tensor, "prompt question"]:
    return batch.readings[name].seen.any(dim=1)[batch.readings[name].design[:, batch.demos :]]


def _misfits(
    model: OperatorModel, batch: Batch, chosen: Int[Tensor, "prompt trial pair"], demos: int
) -> Float64[Tensor, "4 prompt trial asked"]:
    """Each trial is a prompt of the `chosen` pairs, of which all but the first `demos` have their answers hidden."""
    samples = SAMPLES if model.spec.architecture.generative else 1
    noise = shared_noise(samples, max(1, model.spec.noise_width), 0)[:, : model.spec.noise_width].to(model.device)
    owners = torch.arange(len(chosen), device=model.device).repeat_interleave(chosen.shape[1])[:, None]
    longest = max(max(each.values.shape[-1], model.spec.variables[name].size) for name, each in batch.readings.items())
    size = max(1, SAMPLE_BUDGET * 16 // (longest * (demos + samples * (chosen.shape[2] - demos))))
    found = []
    for rows, pairs in zip(owners.split(size), chosen.flatten(0, 1).split(size), strict=True):
        readings = {name: each.taken(rows, pairs) for name, each in batch.readings.items()}
        trial = Batch(readings, batch.task[rows, 0].expand(-1, pairs.shape[1] - demos), demos)
        hidden = {name: each.hiding(_is_asked(model, trial, name)) for name, each in readings.items()}
        generated = model.generate(model.read(replace(trial, readings=hidden)), noise.expand(*trial.task.shape, -1, -1))
        each = [
            _misfit(model.codecs[name], readings[name], answer) * _is_asked(model, trial, name)
            for name, answer in generated.items()
        ]
        found.append(torch.stack(each).amax(dim=0))
    return torch.cat(found, dim=1).unflatten(1, chosen.shape[:2])


def _misfit(codec: Codec, readings: Readings, answer: Generated) -> Float64[Tensor, "4 prompt question"]:
    """Squared Mahalanobis distances from the samples to the readings: of their shape, and of a high or a low level.

    The first is for each direction in which the samples vary. Last comes how many times smaller the readings are.
    """
    _, questions, samples, _ = answer.change.shape
    # Up to so many of each design's points, spread over all that it has.
    count, places = readings.seen.sum(dim=1, keepdim=True), torch.arange(MOST_POINTS, device=readings.seen.device)
    ranks = (places * count.clamp_min(MOST_POINTS) // MOST_POINTS).clamp_max(readings.seen.shape[1] - 1)
    kept = (~readings.seen).byte().argsort(dim=1, stable=True).gather(1, ranks)
    points = readings.points.take_along_dim(kept[..., None], dim=1)
    design = readings.design[:, -questions:]
    indices, weights = (part[design] for part in stencil(codec.variable, points, codec.nodes))
    seen = (places < count)[design]

    def read_off(functions: Tensor) -> Tensor:
        nodes = functions.gather(-1, indices.flatten(-2)[:, :, None].expand(-1, -1, functions.shape[2], -1))
        return (nodes.unflatten(-1, weights.shape[-2:]) * weights[:, :, None]).sum(dim=-1) * seen[:, :, None]

    drawn = read_off(answer.measured(0.0))
    centre = drawn.mean(dim=2, keepdim=True)
    values = (readings.values[:, -questions:].gather(-1, kept[design]) * seen)[:, :, None]
    error = values - read_off(answer.baseline[:, :, None]) - centre
    covariance = (drawn - centre).mT @ (drawn - centre) / samples
    if answer.scatter is not None:
        scatter = read_off(answer.scatter)
        if unit := codec.variable.log_above:
            # Onto the network's scale, by the slope between the prediction and the reading.
            half = (error / 2).abs().clamp(1e-6, LARGEST_LOG)
            scatter = scatter * half / half.sinh() / (unit * (values - error / 2).cosh())
        covariance = covariance + scatter.square().mean(dim=2).diag_embed()
    excused = (NEGLIGIBLE * codec.spread) ** 2 + readings.rounding[design][..., None] ** 2
    excused = excused + codec.roughness**2 * (1 - weights.square().sum(dim=-1)).abs()
    excused = excused + codec.noise.square().mean() * (answer.scatter is None)
    widened = covariance + (excused + UNSPANNED * covariance.diagonal(dim1=-2, dim2=-1)).diag_embed()
    solved = torch.linalg.solve_ex(widened, torch.cat([covariance, error.mT], dim=-1)).result
    freedom = solved.diagonal(dim1=-2, dim2=-1).sum(dim=-1)
    shape = (error[:, :, 0] * solved[..., -1]).sum(dim=-1) / (freedom + SPARE_FREEDOM)
    level = (total := error.sum(dim=(2, 3))).square() / (widened * seen[..., None]).sum(dim=(2, 3)).clamp_min(1e-300)
    sizes = torch.stack([values - error, values])
    if codec.variable.log_above:
        sizes = sizes.clamp(-LARGEST_LOG, LARGEST_LOG).sinh()
    predicted, found = sizes.norm(dim=(3, 4))
    faintness = (predicted / found).where((found > 0) & reaches_far(codec, readings)[design], 0)
    return torch.stack([shape, level * (total > 0), level * (total < 0), faintness]).nan_to_num(math.inf).clamp(0, 1e30)
