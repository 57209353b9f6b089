"""Expressions on NumPy arrays."""

from collections.abc import Callable, Mapping

import numpy as np

from genicon_models.expressions.parsing import REDUCTIONS, TRUTH_VALUED, Call, Node

# By name, the functions that need a grid or chance. Each takes its call, and then the values of its arguments.
Special = Mapping[str, Callable[..., np.ndarray]]
_NOT_IN_NUMPY: dict[str, Callable[..., np.ndarray]] = {
    "softplus": lambda value: np.maximum(value, 0) + np.log1p(np.exp(-np.abs(value))),
    "sigmoid": lambda value: 0.5 + 0.5 * np.tanh(0.5 * value),
}


@np.errstate(all="ignore")
def evaluate(node: Node, values: Mapping[str, np.ndarray], special: Special | None = None) -> np.ndarray:
    """The expression's value. A comparison gives 0 or 1, so that it can take part in arithmetic.

    Two axes count the values' instances, and the others are their coordinates.
    """
    if isinstance(node, str):
        return values[node]
    if not isinstance(node, Call):
        return np.asarray(node)
    arguments = [evaluate(argument, values, special) for argument in node.arguments]
    if special and node.function in special:
        return special[node.function](node, *arguments)
    function = _NOT_IN_NUMPY.get(node.function) or getattr(np, node.function)
    if node.function in REDUCTIONS:
        return np.asarray(function(arguments[0], axis=tuple(range(2, arguments[0].ndim)), keepdims=True))
    result = np.asarray(function(*arguments))
    return result.astype(float) if node.function in TRUTH_VALUED else result
