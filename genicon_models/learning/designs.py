"""The ways in which training hides parts of a pair, so that the model learns to do without them."""

import math
from functools import reduce

import numpy as np
from jaxtyping import Bool, Float, Int

from genicon_models.rounding import COARSEST, FINEST
from genicon_models.spec import ModelSpec

# The rows of a step's table of designs. A begun run is seen up to some point along its first coordinate.
UNSEEN, WHOLE, FIRST_BEGUN, FIRST_PARTIAL, DESIGNS = 0, 1, 2, 4, 9
# The share of the rest whose values are rounded.
ROUNDED = 0.6
# The share of prompts with gaps, and of questions that come with a part of their answer.
WITH_GAPS = 0.35
HALF_FINISHED = 0.25
SHARED_CHANCES = 8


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


def draw_chances(
    spec: ModelSpec, prompts: int, pairs: int, random: np.random.Generator
) -> Float[np.ndarray, "chance prompt pair"]:
    """The uniform numbers that `assign_designs` takes. A choice for a whole prompt goes by its first pair's."""
    return random.random((SHARED_CHANCES + 3 * len(spec.variables), prompts, pairs), np.float32)


def assign_designs(
    spec: ModelSpec, task: Int[np.ndarray, " prompt"], demos: int, chances: Float[np.ndarray, "chance prompt pair"]
) -> dict[str, Int[np.ndarray, "prompt pair"]]:
    """A design for each variable of each pair. Variables are often measured together, so they often share one."""
    with_gaps, (together, alike, whole_question) = chances[0, :, :1] < WITH_GAPS, chances[1:4, :, :1] < 0.5
    common, begun = _between(chances[4], WHOLE, DESIGNS), _between(chances[5, :, demos:], FIRST_BEGUN, FIRST_PARTIAL)
    # One instrument often measured all the demos, so that none makes up for what another lacks.
    common[:, :demos] = np.where(alike, common[:, :1], common[:, :demos])
    common[:, demos:] = np.where(alike, np.where(whole_question, WHOLE, common[:, :1]), common[:, demos:])
    half_finished, in_step = chances[6, :, demos:] < HALF_FINISHED, chances[7, :, demos:] < 0.6
    by_variable, designs = chances[SHARED_CHANCES:].reshape(-1, 3, *common.shape), {}
    for (name, variable), (own, partly, how_much) in zip(spec.variables.items(), by_variable, strict=True):
        roles = [(name in each.variables, name in each.qoi, len(each.qoi) > 1) for each in spec.tasks.values()]
        shown, asked, among_several = np.array(roles)[task].T[..., None]
        design = np.full(common.shape, WHOLE)
        if variable.axes:
            design = np.where(with_gaps, np.where(together, common, _between(own, WHOLE, DESIGNS)), design)
        if asked.any():
            some = _between(partly[:, demos:], FIRST_PARTIAL, DESIGNS) if variable.axes else UNSEEN
            # One QoI may have been measured, even whole, and another not at all.
            some = np.where(among_several, np.choose(_between(how_much[:, demos:], 0, 3), [UNSEEN, WHOLE, some]), some)
            given = np.where(half_finished, np.where(in_step, begun if variable.axes else UNSEEN, some), UNSEEN)
            design[:, demos:] = np.where(asked, given, design[:, demos:])
        designs[name] = np.where(shown, design, UNSEEN)
    return designs


def _between(uniform: Float[np.ndarray, "*shape"], first: int, end: int) -> Int[np.ndarray, "*shape"]:
    return first + (uniform * np.float64(end - first)).astype(int)


def _how_many(size: int, random: np.random.Generator) -> int:
    return min(size, int(np.ceil(size ** np.sqrt(1.1 * random.random()))))


def _along_axis(size: int, evenly: bool | np.bool_, random: np.random.Generator) -> Bool[np.ndarray, " point"]:
    seen, count = np.zeros(size, bool), _how_many(size, random)
    start = random.integers(size - count + 1)
    seen[np.linspace(0, size - 1, count).round().astype(int) if evenly else slice(start, start + count)] = True
    return seen
