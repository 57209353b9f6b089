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
from genicon_models.designs import assign_designs, draw_designs
from genicon_models.model import Generated
from genicon_models.spec import ModelSpec

# A share of training steps.
WITHOUT_DEMOS = 0.03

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

    def to(self, device: torch.device) -> "Episode":
        answers, point_noise = (
            {name: values.to(device, non_blocking=True) for name, values in part.items()}
            for part in (self.answers, self.point_noise)
        )
        noise, blend = (part.to(device, non_blocking=True) for part in (self.noise, self.blend))
        return Episode(self.batch.to(device), answers, noise, point_noise, blend)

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

    def at(self, step: int, lanes: Sequence[int]) -> Episode:
        """The share of this step's global batch that lies in `lanes`."""
        shared = np.random.default_rng([self.seed, step, 0])
        demos = self._count_demos(shared)
        drawn = zip(*(self._lane(step, lane, demos) for lane in lanes), strict=True)
        pairs, designs, tasks, noise, scatter, blend = drawn
        task = _joined(tasks)
        # Variables on one grid have one table of designs, so that they can be seen at the same points.
        shapes = dict.fromkeys(variable.shape for variable in self.spec.variables.values())
        tables = {shape: draw_designs(shape, shared) for shape in shapes}
        readings, answers = {}, {}
        for name, variable in self.spec.variables.items():
            seen, steps = map(torch.from_numpy, tables[variable.shape])
            values = _joined([variable.scaled(lane[name]) for lane in pairs])
            design = _joined([lane[name] for lane in designs])
            if name in self.spec.predicted:
                # A noisy point that is given would be its own answer, where a new measurement is meant.
                given = seen[design[:, demos:]] & variable.noisy
                unasked = torch.tensor([name not in each.qoi for each in self.spec.tasks.values()])[task, None]
                answers[name] = values[:, demos:].masked_fill(given | unasked, torch.nan)
            readings[name] = _readings(values, design, seen, steps * self.spreads[name])
        point_noise = {name: _joined([lane[name] for lane in scatter]) for name in self.spec.scattered}
        return Episode(Batch(readings, task, demos), answers, _joined(noise), point_noise, _joined(blend))

    def _count_demos(self, random: np.random.Generator) -> int:
        """One count for the whole step, so that no work goes into padding."""
        most = self.spec.architecture.max_demos if self.most_demos is None else self.most_demos
        return 0 if most == 0 or random.random() < WITHOUT_DEMOS else min(most, int(random.integers(1, most + 2)))

    def _lane(
        self, step: int, lane: int, demos: int
    ) -> tuple[
        Pairs,
        dict[str, Int[np.ndarray, "prompt pair"]],
        Int[np.ndarray, "prompt question"],
        Float[np.ndarray, "prompt question sample noise"],
        dict[str, Float[np.ndarray, "prompt question sample _"]],
        Float[np.ndarray, "prompt question sample"],
    ]:
        random = np.random.default_rng([self.seed, step, 1 + lane])
        task_index = (step + lane) % len(self.spec.tasks)
        task_name, task = list(self.spec.tasks.items())[task_index]
        prompts = self.prompts_per_lane
        pairs = self.source(step, lane, task_name, prompts, demos + self.questions, random)
        designs = assign_designs(self.spec, task, prompts, demos, self.questions, random)
        samples = (prompts, self.questions, self.samples)
        noise = random.standard_normal((*samples, self.spec.noise_width), np.float32)
        noise[..., : self.spec.operator_noise] = noise[:, :1, :, : self.spec.operator_noise]
        scatter = {
            name: random.standard_normal((*samples, self.spec.variables[name].size), np.float32)
            for name in self.spec.scattered
        }
        return pairs, designs, np.full(samples[:2], task_index), noise, scatter, random.random(samples, np.float32)


def _readings(
    values: Float[Tensor, "prompt pair grid"],
    design: Int[Tensor, "prompt pair"],
    seen: Bool[Tensor, "design grid"],
    rounding: Float64[Tensor, " design"],
) -> Readings:
    rounded = rounding[design] > 0
    steps = rounding[design[rounded], None].float()
    values[rounded] = (values[rounded] / steps).round() * steps
    if not np.isnan(values.numpy()).any():
        return Readings(values, design, torch.arange(seen.shape[1])[None], seen, rounding)
    # The data have gaps of their own, so each pair has its own design, of only the points that it has.
    own = (seen[design] & ~values.isnan()).flatten(0, 1)
    points = torch.from_numpy(np.argsort(~own.numpy(), kind="stable")[:, : max(1, int(own.sum(dim=1).max()))])
    packed = values.flatten(0, 1).gather(1, points).nan_to_num().unflatten(0, design.shape)
    each = torch.arange(design.numel()).view_as(design)
    return Readings(packed, each, points, own.gather(1, points), rounding[design].flatten())


def _joined(arrays: Sequence[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.concatenate(arrays))
