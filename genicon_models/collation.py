"""Any number of prompts into batches of bounded size, with no padding among the demos."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from zlib import crc32

import numpy as np
import torch

from genicon_models.batch import Batch, Readings
from genicon_models.prompts import Pair, Prompt, Question, Reading
from genicon_models.rounding import rounding_steps
from genicon_models.spec import ModelSpec, Variable

# A batch holds about this many samples of patches, and this many readings.
SAMPLE_BUDGET = 2**15
READING_BUDGET = 2**16
_NOTHING = Reading(np.zeros((0, 0)), np.zeros(0))


@dataclass(frozen=True)
class Asked:
    """A question, its place in the request, and the key of its own noise."""

    question: Question
    place: tuple[int, int]
    key: tuple[int, int]


@dataclass(frozen=True)
class Part:
    """Some questions of one prompt and one task. Questions do not see each other, so any cut will do."""

    demos: Sequence[Pair]
    asked: Sequence[Asked]

    @property
    def pairs(self) -> list[Pair]:
        return [*self.demos, *(asked.question.given for asked in self.asked)]


def batches(spec: ModelSpec, prompts: Sequence[Prompt], samples: int, by_task: bool = False) -> Iterator[list[Part]]:
    """Under `by_task`, no batch mixes tasks."""
    pieces = max(spec.architecture.patches, *(spec.variables[name].size // 128 for name in spec.predicted))
    most_questions = max(1, SAMPLE_BUDGET // (max(samples, 64) * pieces))
    alike: dict[tuple[int, int, int, str], list[Part]] = defaultdict(list)
    for index, prompt in enumerate(prompts):
        for asked in _by_task(index, prompt):
            for start in range(0, len(asked), most_questions):
                part = Part(prompt.demos, asked[start : start + most_questions])
                longest = max((len(seen.points) for pair in part.pairs for seen in pair.values()), default=1)
                # However few its points, a pair may need a matrix as large as the square of the rank.
                longest = max(longest, *spec.ranks.values())
                alike[len(part.demos), len(part.asked), longest.bit_length(), asked[0].question.task * by_task].append(
                    part
                )
    for (demos, questions, length_bits, _), parts in alike.items():
        size = max(1, min(most_questions // questions, READING_BUDGET // ((demos + questions) << length_bits)))
        for start in range(0, len(parts), size):
            yield parts[start : start + size]


def collate(spec: ModelSpec, spreads: Mapping[str, float], parts: Sequence[Part]) -> Batch:
    tasks = [part.asked[0].question.task for part in parts]
    readings = {}
    for name, variable in spec.variables.items():
        observed = [
            pair.get(name, _NOTHING) if name in spec.tasks[task].variables else _NOTHING
            for part, task in zip(parts, tasks, strict=True)
            for pair in part.pairs
        ]
        readings[name] = _stack(observed, len(parts), variable, spreads[name])
    task_indices = torch.tensor([list(spec.tasks).index(task) for task in tasks])
    return Batch(readings, task_indices[:, None].expand(-1, len(parts[0].asked)), len(parts[0].demos))


def _stack(observed: Sequence[Reading], prompts: int, variable: Variable, spread: float) -> Readings:
    longest = max(1, *(len(reading.points) for reading in observed))
    values = np.zeros((len(observed), longest))
    for row, reading in zip(values, observed, strict=True):
        row[: len(reading.values)] = variable.scaled(reading.values)
    steps = rounding_steps(values, spread) if variable.axes else np.zeros(len(values))
    designs: dict[tuple[bytes, int, float], int] = {}
    design = [
        designs.setdefault((reading.points.tobytes(), len(reading.points), step), len(designs))
        for reading, step in zip(observed, steps, strict=True)
    ]
    points, seen = np.tile(variable.grid[0], (len(designs), longest, 1)), np.zeros((len(designs), longest), bool)
    for index, (packed, count, _) in enumerate(designs):
        points[index, :count], seen[index, :count] = np.frombuffer(packed).reshape(count, len(variable.axes)), True
    return Readings(
        values=torch.from_numpy(values).view(prompts, -1, longest),
        design=torch.tensor(design).view(prompts, -1),
        points=torch.from_numpy(points),
        seen=torch.from_numpy(seen),
        rounding=torch.tensor([step for *_, step in designs], dtype=torch.float64),
    )


def _by_task(index: int, prompt: Prompt) -> list[list[Asked]]:
    """A question's noise is keyed by its content, so that its samples do not depend on its neighbours."""
    grouped: dict[str, list[Asked]] = defaultdict(list)
    repeats: Counter[int] = Counter()
    for position, question in enumerate(prompt.questions):
        content = crc32(
            b"".join(seen.values.astype(np.float32).tobytes() for _, seen in sorted(question.given.items()))
        )
        grouped[question.task].append(Asked(question, (index, position), (content, repeats[content])))
        repeats[content] += 1
    return list(grouped.values())
