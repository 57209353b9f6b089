"""The one prediction path, behind the Python API, the batch job and the MLflow model."""

from collections.abc import Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch

from genicon_models.collation import SAMPLE_BUDGET, Part, batches, collate
from genicon_models.errors import InputError
from genicon_models.limits import MAX_SAMPLES
from genicon_models.model import OperatorModel
from genicon_models.noise import question_noise
from genicon_models.prediction import Prediction
from genicon_models.prompts import Prompt, Question, as_pair, as_points, check_demo, choose_task
from genicon_models.solution import Solution
from genicon_models.spec import Points, Task
from genicon_models.trust import reasons_to_doubt
from genicon_models.unrounding import rounding_effects

DEFAULT_SAMPLES = 256


class Predictor:
    def __init__(self, model: OperatorModel, card: Mapping[str, Any]) -> None:
        self.model, self.spec, self.card = model, model.spec, card

    @property
    def units(self) -> dict[str, str]:
        return self.card.get("config", {}).get("units", {})

    def sample(
        self,
        demos: Sequence[Mapping[str, Any]],
        question: Mapping[str, Any],
        at: Any = None,
        *,
        samples: int = DEFAULT_SAMPLES,
        seed: int = 0,
        task: str | None = None,
        noise_free: bool = False,
    ) -> Prediction:
        """Answer one question, at the points `at` or else on the training grid.

        A demo or a question maps each variable's name to (points, values), or to a number. The answer is the
        next measurement, or with `noise_free` the solution without the noise of each point.
        """
        if not all(isinstance(pair, Mapping) for pair in [*demos, question]):
            raise InputError("Give the demos as a list of dicts, even if there is one, and the question as a dict.")
        given = as_pair(self.spec, question)
        task = choose_task(self.spec, given, task)
        pairs = [as_pair(self.spec, demo) for demo in demos]
        for pair in pairs:
            check_demo(self.spec, pair, task)
        points = {
            name: as_points(self.spec, name, self.spec.variables[name].grid if at is None else at)
            for name in self.spec.tasks[task].qoi
        }
        return self.answer([Prompt(pairs, [Question(given, task, points)])], samples, seed, noise_free)[0][0]

    def sample_count(self, wanted: int) -> int:
        if not (isinstance(wanted, Integral) and 1 <= wanted <= MAX_SAMPLES):
            raise InputError(f"Ask for 1 to {MAX_SAMPLES:,} samples, as a whole number; not {wanted}.")
        return wanted if self.spec.architecture.generative else 1

    def answer(
        self, prompts: Sequence[Prompt], samples: int, seed: int, noise_free: bool = False, check: bool = True
    ) -> list[list[Prediction]]:
        """A prediction for each question of each prompt. Sample i of one prompt's questions shares an operator.

        Without the `check`, which takes longer than a few samples do, every answer claims to be trusted.
        """
        samples = self.sample_count(samples)
        if not (isinstance(seed, Integral) and 0 <= seed < 2**63):
            raise InputError(f"The seed is a whole number from 0 to 2^63 - 1, not {seed}.")
        found: dict[tuple[int, int], Prediction] = {}
        for parts in batches(self.spec, prompts, samples):
            found |= self._answer_batch(parts, samples, seed, noise_free, check)
        return [
            [found[index, position] for position in range(len(prompt.questions))]
            for index, prompt in enumerate(prompts)
        ]

    @torch.inference_mode()
    def _answer_batch(
        self, parts: Sequence[Part], samples: int, seed: int, noise_free: bool, check: bool
    ) -> dict[tuple[int, int], Prediction]:
        model = self.model
        context = model.read(collate(self.spec, model.spreads, parts).to(model.device))
        noise = torch.stack([question_noise(self.spec, samples, seed, asked.key) for part in parts for asked in part.asked])
        noise = noise.unflatten(0, (len(parts), -1)).to(model.device)
        # Slices small enough for the head's activations to stay in cache.
        per_slice = max(1, SAMPLE_BUDGET // (8 * model.tokens_per_sample(context.batch)))
        slices = [model.generate(context, some) for some in noise.split(per_slice, dim=2)]
        functions = {
            name: torch.cat([some[name].change for some in slices], dim=2) + first.baseline[:, :, None]
            for name, first in slices[0].items()
        }
        if self.spec.architecture.exact_demos and self.spec.architecture.generative:
            for name, effect in rounding_effects(model, context.batch, slices[0], samples, seed).items():
                functions[name] += effect
        scatters = {
            name: torch.cat([piece for some in slices if (piece := some[name].scatter) is not None], dim=2)
            for name in self.spec.scattered
        }
        wholes = {name: each.cpu().numpy() for name, each in functions.items()}
        sizes = {name: each.cpu().numpy() for name, each in scatters.items() if not noise_free}
        completed = {
            name: codec.complete(context.encodings[name].coefficients[:, context.batch.demos :]).cpu().numpy()
            for name, codec in model.codecs.items()
        }
        reasons = reasons_to_doubt(model, context) if check else [[""] * len(part.asked) for part in parts]
        found = {}
        for row, part in enumerate(parts):
            for column, asked in enumerate(part.asked):
                question, solutions = asked.question, {}
                for index, name in enumerate((task := self.spec.tasks[question.task]).variables):
                    codec, is_qoi = model.codecs[name], name in task.qoi
                    solutions[name] = Solution(
                        variable=codec.variable,
                        nodes=codec.nodes,
                        functions=wholes[name][row, column] if is_qoi else completed[name][row, column, None],
                        scatter=sizes[name][row, column] if is_qoi and name in sizes else None,
                        noise_key=(seed, *asked.key, 1 + index),
                        measured=None if noise_free and codec.variable.noisy else question.given.get(name),
                    ).widened(model.calibration.widening_of(question.task, name, len(part.demos)))
                found[asked.place] = _read_off(solutions, task, question.at, reasons[row][column])
        return found


def _read_off(solutions: dict[str, Solution], task: Task, at: dict[str, Points], reason: str) -> Prediction:
    measured, smooth = zip(*(solutions[name].at(points) for name, points in at.items()), strict=True)
    noise_free = np.hstack(smooth) if any(solutions[name].scatter is not None for name in at) else None
    return Prediction(np.hstack(measured), at, reason, noise_free, solutions=solutions, task=task)
