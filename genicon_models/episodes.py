"""From whole simulated pairs to the prompts that a model trains on.

A global batch is made of lanes, and everything random in it is keyed by (seed, step, lane). It is therefore
the same batch however the lanes are divided among workers.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float, Int

from genicon_models.batch import Batch, Readings
from genicon_models.head import OPERATOR_NOISE, noise_width
from genicon_models.objectives import ENERGY_SAMPLES, Episode
from genicon_models.rounding import COARSEST, FINEST
from genicon_models.spec import ModelSpec

UNSEEN, WHOLE, FIRST_PARTIAL = 0, 1, 2
PARTIAL_DESIGNS = 6
# The share of those whose values are rounded.
ROUNDED = 0.6
# Shares of training prompts.
WITH_GAPS = 0.35
WITHOUT_DEMOS = 0.03
# The share of questions, in prompts with gaps, that come with a part of their answer.
HALF_FINISHED = 0.3

Pairs = dict[str, Float[np.ndarray, "prompt pair grid"]]
# (step, lane, task, prompts, pairs, random) -> for each prompt, that many pairs of one operator
PairSource = Callable[[int, int, str, int, int, np.random.Generator], Pairs]


@dataclass(frozen=True, kw_only=True)
class Episodes:
    spec: ModelSpec
    spreads: Mapping[str, float]
    source: PairSource
    seed: int
    prompts_per_lane: int
    questions: int

    def at(self, step: int, lanes: Sequence[int]) -> Episode:
        """The share of this step's global batch that lies in `lanes`."""
        shared = np.random.default_rng([self.seed, step, 0])
        demos = self._count_demos(shared)
        pairs, designs, tasks, noise = zip(*(self._lane(step, lane, demos) for lane in lanes), strict=True)
        readings, answers = {}, {}
        for name, variable in self.spec.variables.items():
            seen, rounding = map(torch.from_numpy, _draw_designs(len(variable.grid), self.spreads[name], shared))
            values, design = _joined([lane[name] for lane in pairs]), _joined([lane[name] for lane in designs])
            answers[name] = values[:, demos:].clone()
            rounded = rounding[design] > 0
            steps = rounding[design[rounded], None].float()
            values[rounded] = (values[rounded] / steps).round() * steps
            points = torch.tensor(variable.grid, dtype=torch.float64).expand_as(seen)
            readings[name] = Readings(values, design, points, seen, rounding)
        answers = {name: answers[name] for name in self.spec.predicted}
        return Episode(Batch(readings, _joined(tasks), demos), answers, _joined(noise))

    def _count_demos(self, random: np.random.Generator) -> int:
        """One count for the whole step, so that no work goes into padding."""
        most = self.spec.architecture.max_demos
        return 0 if most == 0 or random.random() < WITHOUT_DEMOS else min(most, int(random.integers(1, most + 2)))

    def _lane(
        self, step: int, lane: int, demos: int
    ) -> tuple[
        Pairs,
        dict[str, Int[np.ndarray, "prompt pair"]],
        Int[np.ndarray, "prompt question"],
        Float[np.ndarray, "prompt question sample noise"],
    ]:
        random = np.random.default_rng([self.seed, step, 1 + lane])
        task_index = (step + lane) % len(self.spec.tasks)
        task_name, task = list(self.spec.tasks.items())[task_index]
        shape = (self.prompts_per_lane, demos + self.questions)
        pairs = self.source(step, lane, task_name, *shape, random)

        with_gaps = random.random((shape[0], 1)) < WITH_GAPS
        designs = {}
        for name, variable in self.spec.variables.items():
            design = np.full(shape, WHOLE if name in task.variables else UNSEEN)
            if name in task.variables and variable.coordinate:
                design = np.where(with_gaps, random.integers(WHOLE, FIRST_PARTIAL + PARTIAL_DESIGNS, shape), design)
            if name in task.qoi:
                begun = (design >= FIRST_PARTIAL) & (random.random(shape) < HALF_FINISHED)
                design[:, demos:] = np.where(begun, design, UNSEEN)[:, demos:]
            designs[name] = design

        architecture = self.spec.architecture
        samples = ENERGY_SAMPLES if architecture.generative else 1
        noise = random.standard_normal((shape[0], self.questions, samples, noise_width(architecture)), np.float32)
        noise[..., :OPERATOR_NOISE] = noise[:, :1, :, :OPERATOR_NOISE]
        return pairs, designs, np.full((shape[0], self.questions), task_index), noise


def _draw_designs(
    size: int, spread: float, random: np.random.Generator
) -> tuple[Bool[np.ndarray, "design grid"], Float[np.ndarray, " design"]]:
    """Nothing, everything, and a few of the ways that measurements leave gaps; each with its rounding step."""
    seen = np.zeros((FIRST_PARTIAL + PARTIAL_DESIGNS, size), bool)
    seen[WHOLE] = True
    for design in seen[FIRST_PARTIAL:]:
        count = min(size, int(np.ceil(size ** np.sqrt(1.1 * random.random()))))
        match random.integers(4):
            case 0:
                design[np.linspace(0, size - 1, count).round().astype(int)] = True
            case 1:
                start = random.integers(size - count + 1) * random.integers(2)
                design[start : start + count] = True
            case _:
                design[random.permutation(size)[:count]] = True
    steps = spread * np.exp(random.uniform(np.log(FINEST), np.log(COARSEST), len(seen)))
    return seen, steps * (np.arange(len(seen)) >= FIRST_PARTIAL) * (random.random(len(seen)) < ROUNDED)


def _joined(arrays: Sequence[np.ndarray]) -> torch.Tensor:
    return torch.from_numpy(np.concatenate(arrays))
