"""Operators are drawn, solved and observed in fixed blocks.

Each variable of each block has its own random stream, and so has each redraw. Values therefore depend on
neither the workers, the shard size nor the number of operators.
"""

import math
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

import numpy as np
import scipy.linalg  # noqa: F401  # It has a BLAS of its own, which must be loaded to be limited.
from jaxtyping import Bool, Float32
from threadpoolctl import ThreadpoolController

from genicon_models.errors import InputError
from pipeline.config.equations import PythonFunction
from pipeline.config.experiment import Experiment
from pipeline.equations.draws import Attempt, attempt, draw_operators, stored_arrays
from pipeline.equations.instances import Instances
from pipeline.equations.redraws import Redraws, name_culprits

# Part of the store format: other numbers here give other random values.
VALUES_PER_BLOCK = 2**18
MAX_BLOCK = 256
PAIR_REDRAWS = 8
# Solutions in a block, where each is a call of a user's function, which may take seconds.
CALLS_PER_BLOCK = 32
# Marks a redraw's stream. It is no byte, so no variable's name can spell it.
REDRAW = 256
# A block is given up after this many operators in a row, none of which could be solved.
HOPELESS = 40
_THREAD_POOLS = ThreadpoolController()


@dataclass(frozen=True)
class Block:
    arrays: dict[str, Float32[np.ndarray, "operator ..."]]
    blew_up: Bool[np.ndarray, "operator pair"]  # at the first draw
    replaced: Bool[np.ndarray, " operator"]

    def redraws(self, operators: int) -> Redraws:
        """Among the block's first `operators`."""
        blew_up, replaced = self.blew_up[:operators], self.replaced[:operators]
        return Redraws(len(blew_up), blew_up.size, int(blew_up.sum()), int(replaced.sum()))


def block_size(experiment: Experiment) -> int:
    """Operators in a block: a power of two."""
    values = experiment.simulate.pairs * math.prod(axis.points for axis in experiment.grid.values())
    fitting = CALLS_PER_BLOCK / experiment.simulate.pairs if solves_singly(experiment) else MAX_BLOCK
    return 2 ** max(0, int(math.log2(min(fitting, VALUES_PER_BLOCK / values))))


def solves_singly(experiment: Experiment) -> bool:
    return isinstance(experiment.equation, PythonFunction) and not experiment.equation.batched


def is_thread_safe(experiment: Experiment) -> bool:
    return not isinstance(experiment.equation, PythonFunction)


def first_attempt(experiment: Experiment, block: int) -> Attempt:
    return attempt(experiment, _operators(experiment, block_size(experiment), block))


def one_blas_thread() -> AbstractContextManager[object]:
    """So that sums are taken in the same order in every process. Threads of ours need it held around them all."""
    return _THREAD_POOLS.limit(limits=1, user_api="blas")


def simulate_block(experiment: Experiment, block: int) -> Block:
    """Every stored variable for one block of operators.

    A pair that blows up is redrawn under its operator. If it keeps doing so, the operator is redrawn.
    """
    with one_blas_thread():
        return _with_redraws(experiment, block)


def _with_redraws(experiment: Experiment, block: int) -> Block:
    first = first_attempt(experiment, block)
    arrays, unsolved = _redraw_pairs(experiment, first, first)
    replaced, in_vain, again = unsolved.copy(), 0, 0
    while pending := int(unsolved.sum()):
        in_vain += pending
        if in_vain > HOPELESS and again > 1:
            raise InputError(
                f"equation: redrawing finds no solution that is accepted. {name_culprits(experiment, [first])}"
            )
        operators = _operators(experiment, pending, block, REDRAW, again := again + 1)
        fresh, still = _redraw_pairs(experiment, attempt(experiment, operators, first.ceilings), first)
        for name, values in fresh.items():
            arrays[name][unsolved] = values
        unsolved[unsolved], in_vain = still, in_vain * bool(still.all())
    return Block(arrays, first.failed, replaced)


def _operators(experiment: Experiment, count: int, *stream: int) -> Instances:
    # `pairs` sets the block size, so without it in the key a training operator of one store could
    # reappear as a held-out operator of another.
    pairs, seed = experiment.simulate.pairs, experiment.simulate.seed
    return draw_operators(experiment, Instances.on_grid((count, pairs), experiment.grid, seed, (pairs, *stream)))


def _redraw_pairs(
    experiment: Experiment, tried: Attempt, first: Attempt
) -> tuple[dict[str, Float32[np.ndarray, "operator ..."]], Bool[np.ndarray, " operator"]]:
    """The stored arrays, and the operators that still lack a pair."""
    arrays, failed = stored_arrays(experiment, tried), tried.failed.copy()
    # An operator that fails with every one of several pairs is itself the cause.
    lost = failed.all(axis=1) & (failed.shape[1] > PAIR_REDRAWS) & bool(experiment.operator)
    failed[lost] = False
    for again in range(PAIR_REDRAWS if experiment.operator else HOPELESS):
        if not failed.any():
            break
        chosen = replace(tried.operators.only(failed), stream=(*tried.instances.stream, REDRAW + 1, again))
        retried = attempt(experiment, chosen, first.ceilings)
        for name, values in stored_arrays(experiment, retried).items():
            if name not in experiment.operator:
                arrays[name][failed] = values[:, 0]
        failed[failed] = retried.failed[:, 0]
    return arrays, lost | failed.any(axis=1)
