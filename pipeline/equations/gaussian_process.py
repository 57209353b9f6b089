"""Gaussian process priors on a grid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from jaxtyping import Float

from genicon_models.errors import InputError
from genicon_models.spec import lattice
from pipeline.config.grid import Axis

MAX_JOINT_POINTS = 4096
# Below this share of the largest, a variance is rounding error, whose root would be visible roughness.
NEGLIGIBLE = 1e-14


@dataclass(frozen=True)
class Kernel:
    prior: str
    length: float
    nu: float = math.inf

    def correlation(self, axes: Sequence[Axis]) -> Float[np.ndarray, "point point"]:
        """On even points it depends only on the lag, so it is worked out once for each."""
        if any(axis.listed for axis in axes):
            return self._across(
                axes, [places[:, None] - places for places in lattice([axis.values for axis in axes]).T]
            )
        by_lag = self._across(axes, np.ix_(*(np.arange(axis.points) * axis.spacing for axis in axes)))
        indices = np.indices(by_lag.shape, np.int16).reshape(len(axes), -1)
        return by_lag[tuple(np.abs(indices[:, :, None] - indices[:, None]))]

    def _across(self, axes: Sequence[Axis], gaps: Sequence[np.ndarray]) -> np.ndarray:
        return self._of_distance(np.sqrt(sum(map(self._squared_gap, axes, gaps, strict=True))) / self.length)

    def _squared_gap(self, axis: Axis, gap: np.ndarray) -> np.ndarray:
        return 2 - 2 * np.cos(2 * np.pi * gap / (axis.end - axis.start)) if self.prior == "periodic_gp" else gap**2

    def _of_distance(self, distance: np.ndarray) -> np.ndarray:
        if self.prior != "matern_gp":
            return np.exp(-(distance**2) / 2)
        from scipy.special import gamma, kv

        scaled = np.sqrt(2 * self.nu) * distance
        with np.errstate(all="ignore"):
            found = 2 ** (1 - self.nu) / gamma(self.nu) * scaled**self.nu * kv(self.nu, scaled)
        return np.where(np.isfinite(found), found, 1)


def correlate(
    white: Float[np.ndarray, "draw *grid"], kernel: Kernel, axes: Sequence[Axis], *, reused: bool
) -> Float[np.ndarray, "draw *grid"]:
    """Independent normal values into draws of the process. `reused` says that this kernel will come again."""
    root = _symmetric_root if reused else _pivoted_root
    if kernel.prior == "matern_gp" or len(axes) == 1:
        if white[0].size > MAX_JOINT_POINTS:
            raise InputError(f"matern_gp takes up to {MAX_JOINT_POINTS:,} points. Use gp, or a coarser grid.")
        return (white.reshape(len(white), -1) @ root(kernel, tuple(axes))).reshape(white.shape)
    # The other kernels are products over coordinates.
    for axis in axes:
        white = np.tensordot(white, root(kernel, (axis,)), axes=(1, 0))
    return white


@lru_cache(maxsize=32)
def _symmetric_root(kernel: Kernel, axes: tuple[Axis, ...]) -> Float[np.ndarray, "point point"]:
    """Unlike a factor made of eigenvectors it is unique, so machines agree on it where eigenvalues repeat."""
    variances, modes = np.linalg.eigh(kernel.correlation(axes))
    variances[variances < NEGLIGIBLE * variances[-1]] = 0
    return (modes * np.sqrt(variances)) @ modes.T


def _pivoted_root(kernel: Kernel, axes: tuple[Axis, ...]) -> Float[np.ndarray, "point point"]:
    """Cholesky with pivots, which is far quicker and needs no jitter on a matrix of low rank."""
    from scipy.linalg.lapack import dpstrf

    factor, pivots, rank, _ = dpstrf(kernel.correlation(axes), tol=10 * NEGLIGIBLE)
    root = np.zeros_like(factor)
    root[:rank, pivots - 1] = np.triu(factor[:rank])
    return root
