"""The ways in which training hides parts of a pair, so that the model learns to do without them."""

import math
from functools import reduce

import numpy as np
from jaxtyping import Bool, Float, Int

from genicon_models.rounding import COARSEST, FINEST
from genicon_models.spec import ModelSpec, Task

# The rows of a step's table of designs. A begun run is seen up to some point along its first coordinate.
UNSEEN, WHOLE, FIRST_BEGUN, FIRST_PARTIAL, DESIGNS = 0, 1, 2, 4, 9
# The share of the rest whose values are rounded.
ROUNDED = 0.6
# The share of prompts with gaps, and of questions that come with a part of their answer.
WITH_GAPS = 0.35
HALF_FINISHED = 0.25


def draw_designs(
    shape: tuple[int, ...], random: np.random.Generator
) -> tuple[Bool[np.ndarray, "design grid"], Float[np.ndarray, " design"]]:
    """The points that each design sees, and its rounding step as a share of the variable's spread."""
    seen = np.zeros((DESIGNS, math.prod(shape)), bool)
    seen[WHOLE] = True
    for design in seen[FIRST_BEGUN:FIRST_PARTIAL] if shape else ():
        design.reshape(shape)[: int(np.ceil((shape[0] - 1) * (1 - random.random()) ** 1.5))] = True
    for design in seen[FIRST_PARTIAL:] if shape else ():
        if (kind := random.integers(4)) < 2:
            design[:] = reduce(np.logical_and.outer, [_along_axis(size, kind == 0, random) for size in shape]).ravel()
        else:
            design[random.permutation(len(design))[: _how_many(len(design), random)]] = True
    steps = np.exp(random.uniform(np.log(FINEST), np.log(COARSEST), DESIGNS))
    return seen, steps * (np.arange(DESIGNS) > WHOLE) * (random.random(DESIGNS) < ROUNDED)


def assign_designs(
    spec: ModelSpec, task: Task, prompts: int, demos: int, questions: int, random: np.random.Generator
) -> dict[str, Int[np.ndarray, "prompt pair"]]:
    """A design for each variable of each pair. Variables are often measured together, so they often share one."""
    shape, asked = (prompts, demos + questions), (prompts, questions)
    with_gaps, together = random.random((2, prompts, 1)) < np.reshape([WITH_GAPS, 0.5], (2, 1, 1))
    common, begun = random.integers(WHOLE, DESIGNS, shape), random.integers(FIRST_BEGUN, FIRST_PARTIAL, asked)
    # One instrument often measured all the demos, so that none makes up for what another lacks.
    alike, whole_question = random.random((2, prompts, 1)) < 0.5
    common[:, :demos] = np.where(alike, common[:, :1], common[:, :demos])
    common[:, demos:] = np.where(alike, np.where(whole_question, WHOLE, common[:, :1]), common[:, demos:])
    half_finished, in_step = random.random((2, *asked)) < np.reshape([HALF_FINISHED, 0.6], (2, 1, 1))
    designs = {}
    for name, variable in spec.variables.items():
        design = np.full(shape, WHOLE if name in task.variables else UNSEEN)
        if name in task.variables and variable.axes:
            design = np.where(with_gaps, np.where(together, common, random.integers(WHOLE, DESIGNS, shape)), design)
        if name in task.qoi:
            some = random.integers(FIRST_PARTIAL, DESIGNS, asked) if variable.axes else UNSEEN
            if len(task.qoi) > 1:
                # One QoI may have been measured, even whole, and another not at all.
                some = np.choose(random.integers(3, size=asked), [UNSEEN, WHOLE, some])
            design[:, demos:] = np.where(
                half_finished, np.where(in_step, begun if variable.axes else UNSEEN, some), UNSEEN
            )
        designs[name] = design
    return designs


def _how_many(size: int, random: np.random.Generator) -> int:
    return min(size, int(np.ceil(size ** np.sqrt(1.1 * random.random()))))


def _along_axis(size: int, evenly: bool | np.bool_, random: np.random.Generator) -> Bool[np.ndarray, " point"]:
    seen, count = np.zeros(size, bool), _how_many(size, random)
    start = random.integers(size - count + 1)
    seen[np.linspace(0, size - 1, count).round().astype(int) if evenly else slice(start, start + count)] = True
    return seen
