"""Expressions on NumPy arrays.

Every array has the axes (operator, pair, *grid), of length one wherever its value does not vary.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Shaped

from genicon_models.errors import InputError
from pipeline.config.expressions import FIELD_PRIORS, REDUCTIONS, SCALAR_PRIORS, TRUTH_VALUED, Call, Node
from pipeline.config.problem import Axis
from pipeline.config.scope import field_coordinate
from pipeline.equations.gaussian_process import correlation_root

Field = Float[np.ndarray, "#operator #pair *#grid"]

_NOT_IN_NUMPY: dict[str, Callable[..., np.ndarray]] = {
    "softplus": lambda value: np.maximum(value, 0) + np.log1p(np.exp(-np.abs(value))),
    "sigmoid": lambda value: 0.5 + 0.5 * np.tanh(0.5 * value),
}


@dataclass(frozen=True)
class Sampler:
    """Draws the priors in an expression, independently for each of (operators, pairs)."""

    random: np.random.Generator
    instances: tuple[int, int]
    grid: Mapping[str, Axis]

    def draw(self, prior: Call, first: Field, second: Field) -> Field:
        shape = [*self.instances, *[1] * len(self.grid)]
        if prior.function == "uniform":
            _require(first <= second, "uniform(low, high) needs low ≤ high. Swap them.")
            return first + (second - first) * self.random.random(shape)
        if prior.function == "normal":
            _require(second >= 0, "normal(mean, std) needs a std of 0 or more.")
            return first + second * self.random.standard_normal(shape)
        _require(first >= 0, f"{prior.function} needs a sigma of 0 or more.")
        _require(second.size == 1 and second > 0, f"{prior.function} needs one fixed length, above 0.")
        coordinate = field_coordinate(prior, list(self.grid))
        axis = self.grid[coordinate]
        root = correlation_root(axis, second.item(), prior.function == "periodic_gp")
        shape[2 + list(self.grid).index(coordinate)] = axis.points
        white = self.random.standard_normal((self.instances[0] * self.instances[1], axis.points))
        return first * (white @ root).reshape(shape)


def evaluate(node: Node, values: Mapping[str, Field], sampler: Sampler | None = None) -> Field:
    """The expression's value. A comparison gives 0 or 1, so that it can take part in arithmetic."""
    if isinstance(node, str):
        return values[node]
    if not isinstance(node, Call):
        return np.asarray(node)
    arguments = [evaluate(argument, values, sampler) for argument in node.arguments]
    if sampler and (node.function in SCALAR_PRIORS or node.function in FIELD_PRIORS):
        return sampler.draw(node, *arguments[:2])
    function = _NOT_IN_NUMPY.get(node.function) or getattr(np, node.function)
    if node.function in REDUCTIONS:
        return function(arguments[0], axis=tuple(range(2, arguments[0].ndim)), keepdims=True)
    with np.errstate(all="ignore"):
        result = np.asarray(function(*arguments))
    return result.astype(float) if node.function in TRUTH_VALUED else result


def _require(holds: Shaped[np.ndarray, "..."] | bool, message: str) -> None:
    if not np.all(holds):
        raise InputError(message)
