"""The random functions of the expression language."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Shaped

from genicon_models.errors import InputError
from genicon_models.expressions.parsing import FIELD_PRIORS, Call
from genicon_models.expressions.scope import drawn_over
from pipeline.config.grid import Grid
from pipeline.equations.gaussian_process import Kernel, correlate

# The axes are (operator, pair, *grid), of length one wherever the value does not vary.
Field = Float[np.ndarray, "#operator #pair *#grid"]
MAX_NU = 20


@dataclass(frozen=True)
class Sampler:
    """Draws the priors in an expression, independently for each of (operators, pairs)."""

    random: np.random.Generator
    instances: tuple[int, int]
    grid: Grid

    def draw(self, prior: Call, *arguments: Field) -> Field:
        over = drawn_over(prior, list(self.grid))
        shape = (*self.instances, *(axis.points if name in over else 1 for name, axis in self.grid.items()))
        if prior.function == "choice":
            picked = self.random.integers(len(arguments), size=shape)
            return np.select([picked == index for index in range(len(arguments))], arguments)
        if prior.function in FIELD_PRIORS:
            _refuse(arguments[0] < 0, f"{prior.function} needs a sigma of 0 or more.")
            return arguments[0] * self._process(prior.function, over, *arguments[1:]).reshape(shape)
        first, second = arguments
        if prior.function.endswith("uniform"):
            _refuse(first > second, f"{prior.function}(low, high) needs low ≤ high. Swap them.")
            if prior.function == "uniform":
                return first + (second - first) * self.random.random(shape)
            _refuse(first <= 0, "log_uniform(low, high) takes the values themselves, above 0, and not their logs.")
            return first * (second / first) ** self.random.random(shape)
        _refuse(second < 0, f"{prior.function} needs a spread of 0 or more.")
        drawn = first + second * self.random.standard_normal(shape)
        return drawn if prior.function == "normal" else np.exp(drawn)

    def _process(self, prior: str, over: tuple[str, ...], *settings: Field) -> Float[np.ndarray, "instance *grid"]:
        _refuse(settings[0] <= 0, f"{prior} needs a length above 0.")
        _refuse(any(np.any((nu <= 0) | (nu > MAX_NU)) for nu in settings[1:]), f"nu lies above 0, up to {MAX_NU}.")
        axes = [self.grid[name] for name in over]
        white = self.random.standard_normal((self.instances[0] * self.instances[1], *(axis.points for axis in axes)))
        if all(setting.ndim == 0 for setting in settings):
            return correlate(white, Kernel(prior, *map(float, settings)), axes, reused=True)
        shape = (*self.instances, *[1] * len(self.grid))
        each = np.stack([np.broadcast_to(setting, shape).ravel() for setting in settings], axis=1)
        distinct, which = np.unique(each, axis=0, return_inverse=True)
        groups = np.split(which.argsort(), np.bincount(which).cumsum()[:-1])
        for setting, rows in zip(distinct.tolist(), groups, strict=True):
            white[rows] = correlate(white[rows], Kernel(prior, *setting), axes, reused=False)
        return white


def _refuse(faulty: Shaped[np.ndarray, "..."] | bool, message: str) -> None:
    if np.any(faulty):
        raise InputError(message)
