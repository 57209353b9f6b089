"""The one prediction path, behind the Python API, the batch job and the MLflow model."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Float64
from torch import Tensor

from genicon_models.collation import SAMPLE_BUDGET, Asked, Part, batches, collate
from genicon_models.errors import InputError, blaming
from genicon_models.limits import MAX_SAMPLES
from genicon_models.model import Context, Generated, OperatorModel
from genicon_models.noise import question_noise
from genicon_models.precision import full_precision
from genicon_models.prediction import Deferred, Prediction
from genicon_models.prompts import Prompt, Question, as_pair, as_points, check_demo, choose_task
from genicon_models.rollouts import Rollout, next_step
from genicon_models.solution import Solution
from genicon_models.spec import Points, Task
from genicon_models.trust import reasons_to_doubt
from genicon_models.unrounding import rounding_effects

DEFAULT_SAMPLES = 256


@dataclass(frozen=True)
class Step:
    """Whole functions, by variable: the samples of each QoI, the size of their noise, and what was given."""

    answers: dict[str, Float64[np.ndarray, "prompt question sample _"]]
    scatters: dict[str, Float[np.ndarray, "prompt question sample _"]]
    conditions: dict[str, Float64[np.ndarray, "prompt question #sample _"]]


class Predictor:
    def __init__(self, model: OperatorModel, card: Mapping[str, Any]) -> None:
        self.model, self.spec, self.card = model.eval(), model.spec, card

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
        return self._answer_one(self._prompt(demos, question, at, task), samples, seed, noise_free, None)[0]

    def sample_many(
        self,
        prompts: Iterable[Any],
        at: Any = None,
        *,
        samples: int = DEFAULT_SAMPLES,
        seed: int = 0,
        task: str | None = None,
        noise_free: bool = False,
    ) -> list[Prediction]:
        """As `sample` for each (demos, question), but in batches."""
        asked = []
        for index, prompt in enumerate(prompts):
            with blaming(f"prompts[{index}]"):
                if not isinstance(prompt, tuple | list) or len(prompt) != 2:
                    raise InputError("give each prompt as (demos, question).")
                asked.append(self._prompt(prompt[0], prompt[1], at, task))
        return [first for (first,) in self.answer(asked, samples, seed, noise_free)]

    def rollout(
        self,
        demos: Sequence[Mapping[str, Any]],
        question: Mapping[str, Any],
        steps: int,
        at: Any = None,
        *,
        samples: int = DEFAULT_SAMPLES,
        seed: int = 0,
        task: str | None = None,
        noise_free: bool = False,
    ) -> list[Prediction]:
        """As `sample`, for each of so many steps. Each sample's answer is its next question, under its own operator."""
        prompt, rollout = self._prompt(demos, question, at, task), self.plan_rollout(steps, samples)
        return self._answer_one(prompt, samples, seed, noise_free, rollout)

    def _answer_one(
        self, prompt: Prompt, samples: int, seed: int, noise_free: bool, rollout: Rollout | None
    ) -> list[Prediction]:
        """Each step. The trust check takes longer than the samples do, so it waits until its result is read."""

        @torch.inference_mode()
        @full_precision()
        def check() -> str:
            return reasons_to_doubt(self.model, self._read(next(batches(self.spec, [prompt], samples))))[0][0]

        doubt, ((first,),) = Deferred(check), self.answer([prompt], samples, seed, noise_free, False, rollout)
        later = [replace(step, doubt=doubt) for step in first.later]
        return replace(first, doubt=doubt, later=later).steps

    def _read(self, parts: Sequence[Part]) -> Context:
        device = self.model.device
        return self.model.read(collate(self.spec, self.model.spreads, parts).map(lambda tensor: tensor.to(device)))

    def plan_rollout(self, steps: int, samples: int) -> Rollout:
        return Rollout.of(self.spec, self.card.get("config", {}), steps, self.sample_count(samples))

    def _prompt(self, demos: Any, question: Any, at: Any, task: str | None) -> Prompt:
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
        return Prompt(pairs, [Question(given, task, points)])

    def sample_count(self, wanted: int) -> int:
        if not (isinstance(wanted, Integral) and 1 <= wanted <= MAX_SAMPLES):
            raise InputError(f"Ask for 1 to {MAX_SAMPLES:,} samples, as a whole number; not {wanted}.")
        return wanted if self.spec.architecture.generative else 1

    def answer(
        self,
        prompts: Sequence[Prompt],
        samples: int,
        seed: int,
        noise_free: bool = False,
        check: bool = True,
        rollout: Rollout | None = None,
    ) -> list[list[Prediction]]:
        """A prediction for each question of each prompt. Sample i of one prompt's questions shares an operator.

        Without the `check`, which takes longer than a few samples do, every answer claims to be trusted.
        """
        samples = self.sample_count(samples)
        if not (isinstance(seed, Integral) and 0 <= seed < 2**63):
            raise InputError(f"The seed is a whole number from 0 to 2^63 - 1, not {seed}.")
        found: dict[tuple[int, int], Prediction] = {}
        for parts in batches(self.spec, prompts, samples, by_task=bool(rollout)):
            found |= self._answer_batch(parts, samples, seed, noise_free, check, rollout)
        return [
            [found[index, position] for position in range(len(prompt.questions))]
            for index, prompt in enumerate(prompts)
        ]

    @torch.inference_mode()
    @full_precision()
    def _answer_batch(
        self, parts: Sequence[Part], samples: int, seed: int, noise_free: bool, check: bool, rollout: Rollout | None
    ) -> dict[tuple[int, int], Prediction]:
        def noise_at(*step: int) -> Float[Tensor, "prompt question sample noise"]:
            keys = [(*asked.key, *step) for part in parts for asked in part.asked]
            noise = torch.stack([question_noise(self.spec, samples, seed, key) for key in keys])
            return noise.unflatten(0, (len(parts), -1)).to(model.device)

        model = self.model
        feeds = rollout.feeds_of(parts[0].asked[0].question.task) if rollout else {}
        context = self._read(parts)
        steps = [self._first_step(context, noise_at(), seed)]
        for number in range(1, rollout.steps if rollout else 1):
            steps.append(self._later_step(context, feeds, steps[-1], noise_at(number)))
        reasons = reasons_to_doubt(model, context) if check else [[""] * len(part.asked) for part in parts]
        found = {}
        for row, part in enumerate(parts):
            for column, asked in enumerate(part.asked):
                task, predictions = self.spec.tasks[asked.question.task], []
                for number, step in enumerate(steps):
                    # What the question measured of a moving variable belongs to its first step.
                    given = {
                        name: reading
                        for name, reading in asked.question.given.items()
                        if not (number and (name in feeds or name in feeds.values()))
                    }
                    now = replace(asked, question=replace(asked.question, given=given))
                    solutions = self._solutions(step, (row, column), now, len(part.demos), (seed, number), noise_free)
                    predictions.append(_read_off(solutions, task, asked.question.at, reasons[row][column]))
                found[asked.place] = replace(predictions[0], later=predictions[1:])
        return found

    def _first_step(self, context: Context, noise: Float[Tensor, "prompt question sample noise"], seed: int) -> Step:
        model = self.model
        # Slices small enough for the head's activations to stay in cache.
        per_slice = max(1, SAMPLE_BUDGET // (8 * model.tokens_per_sample(context.batch)))
        slices = [model.generate(context, some) for some in noise.split(per_slice, dim=2)]
        answers, scatters = _joined(slices, 2)
        if self.spec.architecture.exact_demos and self.spec.architecture.generative:
            for name, effect in rounding_effects(model, context.batch, slices[0], noise.shape[2], seed).items():
                answers[name] += effect.cpu().numpy()
        conditions = {
            name: codec.complete(context.encodings[name].coefficients[:, context.batch.demos :, None]).cpu().numpy()
            for name, codec in model.codecs.items()
        }
        return Step(answers, scatters, conditions)

    def _later_step(
        self,
        first: Context,
        feeds: Mapping[str, str],
        last: Step,
        noise: Float[Tensor, "prompt question sample noise"],
    ) -> Step:
        slices = [self.model.generate(*some) for some in next_step(self.model, first, feeds, last.answers, noise)]
        answers, scatters = (
            {name: values.reshape(*noise.shape[:3], -1) for name, values in part.items()} for part in _joined(slices, 1)
        )
        return Step(answers, scatters, last.conditions | {fed: last.answers[qoi] for qoi, fed in feeds.items()})

    def _solutions(
        self, step: Step, place: tuple[int, int], asked: Asked, demos: int, key: tuple[int, int], noise_free: bool
    ) -> dict[str, Solution]:
        """`key` is the seed and the step's number."""
        question, solutions = asked.question, {}
        for index, name in enumerate((task := self.spec.tasks[question.task]).variables):
            codec, is_qoi = self.model.codecs[name], name in task.qoi
            # The factor is measured on first steps, which is no ground for narrowing later ones.
            factor = max(self.model.calibration.widening_of(question.task, name, demos), float(key[1] > 0))
            solutions[name] = Solution(
                variable=codec.variable,
                nodes=codec.nodes,
                functions=(step.answers if is_qoi else step.conditions)[name][place],
                scatter=step.scatters[name][place] if is_qoi and name in step.scatters and not noise_free else None,
                noise_key=(key[0], *asked.key, 1 + index + key[1] * len(task.variables)),
                measured=None if noise_free and codec.variable.noisy else question.given.get(name),
            ).widened(factor)
        return solutions


def _joined(slices: Sequence[dict[str, Generated]], along: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The samples, and the sizes of their noise."""
    answers, scatters = {}, {}
    for name in slices[0]:
        pieces = [some[name] for some in slices]
        answers[name] = _cat([each.change.double().add_(each.baseline[:, :, None]) for each in pieces], along)
        if sizes := [each.scatter for each in pieces if each.scatter is not None]:
            scatters[name] = _cat(sizes, along)
    return answers, scatters


def _cat(parts: list[Tensor], along: int) -> np.ndarray:
    return (torch.cat(parts, along) if len(parts) > 1 else parts[0]).cpu().numpy()


def _read_off(solutions: dict[str, Solution], task: Task, at: dict[str, Points], reason: str) -> Prediction:
    measured, smooth = zip(*(solutions[name].at(points) for name, points in at.items()), strict=True)
    noise_free = np.hstack(smooth) if any(solutions[name].scatter is not None for name in at) else None
    return Prediction(np.hstack(measured), at, reason, noise_free, solutions=solutions, task=task)
