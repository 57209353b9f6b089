"""One variable of one question as whole functions, which can be read off at any points."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float, Float64

from genicon_models.interpolation import stencil
from genicon_models.noise import point_noise
from genicon_models.prompts import Reading
from genicon_models.spec import Points, Variable


@dataclass(frozen=True, kw_only=True)
class Solution:
    """`functions` are on the network's scale. `scatter` is the size of the noise at each point, in the user's units."""

    variable: Variable
    nodes: int  # of the interpolation
    functions: Float64[np.ndarray, "sample grid"]
    scatter: Float[np.ndarray, "sample grid"] | None = None
    noise_key: tuple[int, ...] = ()
    measured: Reading | None = None  # already, in a half-finished run

    def at(self, points: Points) -> tuple[Float64[np.ndarray, "sample point"], Float64[np.ndarray, "sample point"]]:
        """In the user's units: the next measurement, and the same without its noise."""
        smooth = self.variable.unscaled(self._interpolated(self.functions, points))
        noise_free = self.variable.bounded(smooth)
        if self.scatter is None:
            return noise_free, noise_free
        # Added after interpolating, which would average the noise of neighbouring grid points.
        noise = self._interpolated(self.scatter, points) * point_noise(len(smooth), points, self.noise_key)
        return self.variable.bounded(smooth + noise), noise_free

    def widened(self, factor: float) -> "Solution":
        """About the mean, which keeps whatever every sample conserves."""
        if factor == 1:
            return self
        functions = factor * self.functions + (1 - factor) * self.functions.mean(axis=0)
        return replace(self, functions=functions, scatter=None if self.scatter is None else factor * self.scatter)

    def _interpolated(self, values: Float[np.ndarray, "sample grid"], points: Points) -> Float[np.ndarray, "sample _"]:
        if np.array_equal(points, self.variable.grid):
            return values
        indices, weights = _stencil(self.variable, points.astype(float).tobytes(), self.nodes)
        matrix = weights.new_zeros(len(points), self.variable.size).scatter_add_(1, indices, weights)
        return (torch.from_numpy(values).double() @ matrix.T).numpy()


@lru_cache(maxsize=32)
def _stencil(variable: Variable, points: bytes, nodes: int) -> tuple[torch.Tensor, torch.Tensor]:
    """The questions of a table are mostly asked at the same points."""
    return stencil(variable, torch.tensor(np.frombuffer(points).reshape(-1, len(variable.axes))), nodes)
