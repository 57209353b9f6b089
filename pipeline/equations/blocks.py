"""Operators are drawn, solved and observed in fixed blocks.

Each variable of each block has its own random stream, so values depend on neither the workers, the shard
size nor the number of operators.
"""

import math
from collections import ChainMap

import numpy as np
from jaxtyping import Float32
from threadpoolctl import ThreadpoolController

from genicon_models.errors import InputError
from pipeline.config.experiment import Experiment
from pipeline.config.expressions import parse
from pipeline.config.problem import Prior
from pipeline.equations.evaluation import Field, Sampler, evaluate
from pipeline.equations.solvers import Instances, solve

# Part of the store format: another block size gives other random values.
VALUES_PER_BLOCK = 2**18
MAX_BLOCK = 256
MAX_REDRAWS = 1000


def block_size(experiment: Experiment) -> int:
    """Operators in a block: a power of two."""
    values = experiment.simulate.pairs * math.prod(axis.points for axis in experiment.grid.values())
    return min(MAX_BLOCK, 2 ** max(0, int(math.log2(VALUES_PER_BLOCK / values))))


# One thread, so that sums are taken in the same order in every process.
@ThreadpoolController().wrap(limits=1, user_api="blas")
def simulate_block(experiment: Experiment, block: int) -> dict[str, Float32[np.ndarray, "operator ..."]]:
    """Every stored variable for one block of operators, in the store's layout."""
    grid, settings = experiment.grid, experiment.simulate
    operators = block_size(experiment)
    values: dict[str, Field] = {name: np.asarray(value) for name, value in experiment.constants.items()}
    for name, axis in grid.items():
        values[name] = np.reshape(axis.values, [1, 1, *(-1 if other == name else 1 for other in grid)])
    instances = Instances((operators, settings.pairs), grid, values)

    def draw(key: str, name: str, prior: Prior, pairs: int) -> Field:
        # `pairs` sets the block size, so without it in the key a training operator of one store could
        # reappear as a held-out operator of another.
        stream = np.random.SeedSequence(settings.seed, spawn_key=(settings.pairs, block, *key.encode()))
        try:
            return _draw_until(name, prior, values, Sampler(np.random.default_rng(stream), (operators, pairs), grid))
        except InputError as error:
            raise InputError(f"{key}: {error}") from None

    for name, prior in experiment.operator.items():
        values[name] = draw(f"operator.{name}", name, prior, 1)
    for name, prior in experiment.pair.items():
        values[name] = draw(f"pair.{name}", name, prior, settings.pairs)
    values[experiment.equation.unknown] = solve(experiment.equation, instances)
    _require_solved(experiment, instances, block)
    # Every observation sees the true values, whatever order they are written in.
    values |= {
        name: draw(f"observe.{name}", name, Prior(draw=text), settings.pairs)
        for name, text in experiment.observe.items()
    }

    arrays = {}
    for name, (per_pair, coordinates) in experiment.stored.items():
        full = np.broadcast_to(values[name], instances.shape(*coordinates))
        full = full.reshape(*instances.count, *(grid[coordinate].points for coordinate in coordinates))
        arrays[name] = (full if per_pair else full[:, 0]).astype(np.float32)
    return arrays


def _draw_until(name: str, prior: Prior, values: dict[str, Field], sampler: Sampler) -> Field:
    drawn = evaluate(parse(prior.draw), values, sampler)
    for _ in range(MAX_REDRAWS):
        if not _storable(drawn).all():
            raise InputError(f"'{prior.draw}' gives values that are not finite. Check its domain and scale.")
        if prior.until is None:
            return drawn
        accepted = evaluate(parse(prior.until), ChainMap({name: drawn}, values))
        if accepted.all():
            return drawn
        drawn = np.where(accepted, drawn, evaluate(parse(prior.draw), values, sampler))
    raise InputError(f"'{prior.until}' still fails after {MAX_REDRAWS} draws. Loosen it, or change the prior.")


def _storable(field: Field) -> np.ndarray:
    return np.abs(field) <= np.finfo(np.float32).max


def _require_solved(experiment: Experiment, instances: Instances, block: int) -> None:
    solved = _storable(instances.values[experiment.equation.unknown]).reshape(*instances.count, -1).all(axis=2)
    if solved.all():
        return
    operator, pair = np.argwhere(~solved)[0]
    scalars = [name for name, variable in experiment.variables_drawn.items() if not variable.coordinates]
    row = operator * instances.count[1] + pair
    culprit = ", ".join(f"{name} = {instances.rows(name)[row, 0]:.4g}" for name in scalars if name in instances.values)
    raise InputError(
        f"equation: no finite solution was found for operator {block * instances.count[0] + operator} "
        f"({culprit or 'no scalar parameters'}). Narrow the priors to where the equation is well posed."
    )
