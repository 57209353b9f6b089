"""Carrying each sample forward as a trajectory of its own, under its own draw of the operator."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Float64
from torch import Tensor

from genicon_models.batch import Batch, Readings
from genicon_models.codec import Codec, Encoding
from genicon_models.errors import InputError
from genicon_models.limits import MAX_ROLLOUT_VALUES, MAX_STEPS
from genicon_models.model import Context, OperatorModel
from genicon_models.spec import ModelSpec

# Trajectories advance this many at a time, which keeps the activations in cache.
AT_ONCE = 128


@dataclass(frozen=True)
class Rollout:
    """`feeds` has, for each task that can be rolled out, the condition that each QoI becomes in the next step."""

    steps: int
    feeds: dict[str, dict[str, str]]

    @classmethod
    def of(cls, spec: ModelSpec, config: Mapping[str, Any], steps: int, samples: int) -> "Rollout":
        """From the config that the model was trained on."""
        if not (isinstance(steps, Integral) and 1 <= steps <= MAX_STEPS):
            raise InputError(f"A rollout takes 1 to {MAX_STEPS:,} steps, as a whole number; not {steps}.")
        if steps * samples * sum(spec.variables[name].size for name in spec.predicted) > MAX_ROLLOUT_VALUES:
            raise InputError(
                f"{steps:,} steps of {samples:,} samples are over {MAX_ROLLOUT_VALUES:,} values for one question. "
                "Ask for fewer of either."
            )
        if spec.architecture.token_per_point:
            raise InputError("Networks with a token for each point have no rollouts. Train a compact one.")
        feeds = {name: _feeds(spec, config.get("views", {}), name) for name in spec.tasks}
        if not any(feeds.values()):
            raise _cannot_roll_out(next(iter(feeds)))
        return cls(int(steps), {name: found for name, found in feeds.items() if found})

    def feeds_of(self, task: str) -> dict[str, str]:
        if task not in self.feeds:
            raise _cannot_roll_out(task)
        return self.feeds[task]


def _cannot_roll_out(task: str) -> InputError:
    return InputError(
        f"The task '{task}' cannot be rolled out, since its answer is not another frame of its condition. "
        "Use a model such as pretrained:conservation_any_flux, or train one on views that take a `frame`."
    )


def _feeds(spec: ModelSpec, views: Mapping[str, Any], name: str) -> dict[str, str]:
    """Empty unless each QoI is another frame of one condition, all by the same lag, and no condition is left behind."""
    task = spec.tasks[name]
    frames = {key: sum(view["frame"].values()) for key, view in views.items() if view.get("frame")}
    moving = [key for key in task.condition if key in frames]
    feeds = {
        qoi: condition
        for qoi in task.qoi
        for condition in moving
        if qoi in frames
        and views[qoi]["of"] == views[condition]["of"]
        and spec.variables[qoi].axes == spec.variables[condition].axes
    }
    lags = {frames[qoi] - frames[condition] for qoi, condition in feeds.items()}
    return feeds if len(lags) == 1 and len(feeds) == len(task.qoi) and sorted(feeds.values()) == sorted(moving) else {}


def next_step(
    model: OperatorModel,
    first: Context,
    feeds: Mapping[str, str],
    states: Mapping[str, Float64[np.ndarray, "prompt question sample _"]],
    noise: Float[Tensor, "prompt question sample noise"],
) -> Iterator[tuple[Context, Float[Tensor, "prompt _ 1 noise"]]]:
    """The `states` as questions with one sample each, a few at a time. The demos are not read again."""
    prompts, questions, samples, _ = noise.shape
    owners = torch.arange(questions, device=noise.device).repeat_interleave(samples)
    given = {}
    for qoi, condition in feeds.items():
        answered, asked = model.spec.variables[qoi], model.spec.variables[condition]
        values = asked.scaled(answered.bounded(answered.unscaled(states[qoi])))
        given[condition] = torch.from_numpy(values).to(noise.device).flatten(1, 2)
    encodings = {}
    for name, codec in model.codecs.items():
        if name in given or name in feeds:
            blank = noise.new_zeros(prompts, len(owners), codec.variable.size, dtype=torch.float64)
            encodings[name] = _encode(codec, given.get(name, blank), seen=name in given)
        else:
            encodings[name] = first.encodings[name].of_pairs(slice(None), first.batch.demos + owners)
    for some in torch.arange(len(owners), device=noise.device).split(
        max(1, AT_ONCE * (1 + 63 * noise.is_cuda) // prompts)
    ):
        batch = Batch({}, first.batch.task[:, owners[some]], 0)
        part = {name: each.of_pairs(slice(None), some) for name, each in encodings.items()}
        yield Context(batch, part, model.summarise(batch, part, False, first)), noise.flatten(1, 2)[:, some, None]


def _encode(codec: Codec, values: Float64[Tensor, "prompt pair grid"], seen: bool) -> Encoding:
    points = torch.arange(values.shape[-1], device=values.device)[None]
    design = points.new_zeros(values.shape[:2])
    return codec.encode(Readings(values, design, points, torch.full_like(points, seen).bool(), values.new_zeros(1)))
