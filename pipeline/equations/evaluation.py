"""Expressions on NumPy arrays."""

from collections.abc import Callable, Mapping

import numpy as np

from pipeline.config.expressions import CALCULUS, PRIORS, REDUCTIONS, TRUTH_VALUED, Call, Node
from pipeline.equations.calculus import apply_calculus
from pipeline.equations.priors import Field, Sampler

_NOT_IN_NUMPY: dict[str, Callable[..., np.ndarray]] = {
    "softplus": lambda value: np.maximum(value, 0) + np.log1p(np.exp(-np.abs(value))),
    "sigmoid": lambda value: 0.5 + 0.5 * np.tanh(0.5 * value),
}


@np.errstate(all="ignore")
def evaluate(node: Node, values: Mapping[str, Field], sampler: Sampler | None = None) -> Field:
    """The expression's value. A comparison gives 0 or 1, so that it can take part in arithmetic.

    Priors and calculus need the `sampler`, which knows the grid.
    """
    if isinstance(node, str):
        return values[node]
    if not isinstance(node, Call):
        return np.asarray(node)
    arguments = [evaluate(argument, values, sampler) for argument in node.arguments]
    if sampler and node.function in PRIORS:
        return sampler.draw(node, *arguments)
    if sampler and node.function in CALCULUS:
        return apply_calculus(node.function, sampler.grid[str(node.arguments[1])], *arguments)
    function = _NOT_IN_NUMPY.get(node.function) or getattr(np, node.function)
    if node.function in REDUCTIONS:
        return np.asarray(function(arguments[0], axis=tuple(range(2, arguments[0].ndim)), keepdims=True))
    result = np.asarray(function(*arguments))
    return result.astype(float) if node.function in TRUTH_VALUED else result
