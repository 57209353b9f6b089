"""Gaussian process priors on a grid."""

from functools import lru_cache

import numpy as np
from jaxtyping import Float

from pipeline.config.problem import Axis


@lru_cache(maxsize=32)
def correlation_root(axis: Axis, length: float, periodic: bool) -> Float[np.ndarray, "point point"]:
    """The symmetric square root of the correlation matrix.

    Unlike a factor made of eigenvectors it is unique, so machines agree on it where eigenvalues repeat.
    """
    gaps = np.subtract.outer(axis.values, axis.values)
    if periodic:
        correlation = np.exp(-(1 - np.cos(2 * np.pi * gaps / (axis.end - axis.start))) / length**2)
    else:
        correlation = np.exp(-(gaps**2) / (2 * length**2))
    variances, modes = np.linalg.eigh(correlation)
    # Below this an eigenvalue is rounding error, whose root would be visible roughness.
    variances[variances < 1e-14 * variances[-1]] = 0
    return (modes * np.sqrt(variances)) @ modes.T
