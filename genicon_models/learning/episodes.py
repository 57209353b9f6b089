"""From whole simulated pairs to the prompts that a model trains on.

A global batch is made of lanes, and everything random in it is keyed by (seed, step, lane). It is therefore
the same batch however the lanes are divided among workers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Float64, Int
from torch import Tensor

from genicon_models.batch import Batch, Readings
from genicon_models.learning.designs import assign_designs, draw_chances, draw_designs
from genicon_models.model import Generated
from genicon_models.spec import ModelSpec

# A share of training steps.
WITHOUT_DEMOS = 0.03
CPU = torch.device("cpu")

# NaN where a point was not observed.
Pairs = dict[str, Float[np.ndarray, "prompt pair grid"]]
# (step, lane, task, prompts, pairs, random) -> for each prompt, that many pairs of one operator
PairSource = Callable[[int, int, str, int, int, np.random.Generator], Pairs]


@dataclass(frozen=True)
class Episode:
    """A batch to learn from, with all that is random in a step.

    `answers` are each predicted variable's values on its grid; NaN where not observed, or not asked.
    """

    batch: Batch
    answers: dict[str, Float[Tensor, "prompt question _"]]
    noise: Float[Tensor, "prompt question sample noise"]
    point_noise: dict[str, Float[Tensor, "prompt question sample _"]]
    # Uniform: where a gradient penalty is taken, between the true answer and the sample.
    blend: Float[Tensor, "prompt question sample"]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Episode":
        answers, point_noise = (
            {name: change(values) for name, values in part.items()} for part in (self.answers, self.point_noise)
        )
        return Episode(self.batch.map(change), answers, change(self.noise), point_noise, change(self.blend))

    def tensors(self) -> list[Tensor]:
        readings = [tensor for each in self.batch.readings.values() for tensor in vars(each).values()]
        return [*readings, self.batch.task, *self.answers.values(), self.noise, *self.point_noise.values(), self.blend]

    def measured(self, name: str, generated: Generated) -> Float[Tensor, "prompt question sample grid"]:
        """The samples' changes to their baseline, with the noise that measuring would add."""
        return generated.measured(self.point_noise.get(name, 0.0))


@dataclass(frozen=True, kw_only=True)
class Episodes:
    spec: ModelSpec
    spreads: Mapping[str, float]
    source: PairSource
    seed: int
    prompts_per_lane: int
    questions: int
    samples: int
    most_demos: int | None = None  # where the data have too few pairs for the model's own number

    def at(self, step: int, lanes: Sequence[int], device: torch.device = CPU) -> Episode:
        """The share of this step's global batch that lies in `lanes`."""
        spec, shared = self.spec, np.random.default_rng([self.seed, step, 0])
        demos, tasks = self._count_demos(shared), [(step + lane) % len(spec.tasks) for lane in lanes]
        # Each lane fills its own rows, from its own stream.
        by_lane, asked = (len(lanes), self.prompts_per_lane), (self.questions, self.samples)
        widths = [spec.noise_width, *(spec.variables[name].size for name in spec.scattered)]
        normals = [_staged((*by_lane, *asked, width), device) for width in widths]
        blend, chances = _staged((*by_lane, *asked), device), []
        stored = {
            name: _staged((*by_lane, demos + self.questions, each.size), device)
            for name, each in spec.variables.items()
        }
        for row, (lane, task) in enumerate(zip(lanes, tasks, strict=True)):
            random = np.random.default_rng([self.seed, step, 1 + lane])
            pairs = self.source(step, lane, list(spec.tasks)[task], by_lane[1], demos + self.questions, random)
            for name, variable in spec.variables.items():
                stored[name][row] = variable.scaled(pairs[name])
            chances.append(draw_chances(spec, by_lane[1], demos + self.questions, random))
            for each in normals:
                random.standard_normal(dtype=np.float32, out=each[row])
            random.random(dtype=np.float32, out=blend[row])

        def sent(array: np.ndarray) -> Tensor:
            return torch.from_numpy(array).to(device)

        task_of = np.repeat(tasks, by_lane[1])
        designs = assign_designs(spec, task_of, demos, np.concatenate(chances, axis=1))
        # Variables on one grid have one table of designs, so that they can be seen at the same points.
        shapes = dict.fromkeys(variable.shape for variable in spec.variables.values())
        tables = {shape: [*map(sent, draw_designs(shape, shared))] for shape in shapes}
        readings, answers, gapped = {}, {}, set()
        for name, variable in spec.variables.items():
            values, design, (seen, steps) = (
                sent(stored[name]).flatten(0, 1),
                sent(designs[name]),
                tables[variable.shape],
            )
            if name in spec.predicted:
                hidden = sent(np.array([name not in each.qoi for each in spec.tasks.values()])[task_of, None, None])
                if variable.noisy:
                    # A noisy point that is given would be its own answer, where a new measurement is meant.
                    hidden = hidden | seen[design[:, demos:]]
                answers[name] = values[:, demos:] + torch.where(hidden, torch.nan, 0)
            readings[name] = _rounded(values, design, seen, steps * self.spreads[name])
            if values.sum().isnan():
                readings[name] = _packed(readings[name])
                gapped.add(name)
        noise, *scatter = (sent(each).flatten(0, 1) for each in normals)
        noise[:, 1:, :, : spec.operator_noise] = noise[:, :1, :, : spec.operator_noise].clone()
        batch = Batch(readings, sent(task_of[:, None].repeat(self.questions, axis=1)), demos, frozenset(gapped))
        return Episode(
            batch, answers, noise, dict(zip(spec.scattered, scatter, strict=True)), sent(blend).flatten(0, 1)
        )

    def _count_demos(self, random: np.random.Generator) -> int:
        """One count for the whole step, so that no work goes into padding."""
        most = self.spec.architecture.max_demos if self.most_demos is None else self.most_demos
        return 0 if most == 0 or random.random() < WITHOUT_DEMOS else min(most, int(random.integers(1, most + 2)))


def whole_readings(values: Float[Tensor, "prompt pair grid"]) -> Readings:
    """Of all that was observed."""
    points, design = torch.arange(values.shape[-1])[None], torch.zeros(values.shape[:2], dtype=torch.long)
    readings = Readings(values, design, points, points >= 0, torch.zeros(1, dtype=torch.float64))
    return _packed(readings) if values.sum().isnan() else readings


def _staged(shape: tuple[int, ...], device: torch.device) -> Float[np.ndarray, "..."]:
    """In memory that the device reads quickly."""
    return torch.empty(shape, pin_memory=device.type == "cuda").numpy()


def _rounded(
    values: Float[Tensor, "prompt pair grid"],
    design: Int[Tensor, "prompt pair"],
    seen: Bool[Tensor, "design grid"],
    rounding: Float64[Tensor, " design"],
) -> Readings:
    steps, curves = rounding.float()[design].view(-1, 1), values.flatten(0, 1)
    rows = steps.nonzero()[:, 0]
    steps = steps.index_select(0, rows)
    curves.index_copy_(0, rows, curves.index_select(0, rows).div_(steps).round_().mul_(steps))
    return Readings(values, design, torch.arange(seen.shape[1], device=seen.device)[None], seen, rounding)


def _packed(readings: Readings) -> Readings:
    """Where the data have gaps of their own, each pair has its own design, of only the points that it has."""
    values, design = readings.values.flatten(0, 1), readings.design
    own = readings.seen.index_select(0, design.flatten()) & (values == values)
    places = own.cumsum(dim=1)
    counts = places[:, -1:]
    most = max(1, int(counts.max()))
    # Points that a pair lacks all go to a first column, which is dropped.
    points = places.new_zeros(len(own), 1 + most).scatter_(1, places * own, readings.points.expand_as(own))[:, 1:]
    packed = values.gather(1, points).nan_to_num_().unflatten(0, design.shape)
    each = torch.arange(design.numel(), device=design.device).view_as(design)
    return Readings(packed, each, points, readings.points[:, :most] < counts, readings.rounding[design].flatten())
