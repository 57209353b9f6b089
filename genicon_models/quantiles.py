"""As `np.quantile`, of samples that are sorted already, and in a tenth of its time."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float64

from genicon_models.errors import InputError


def quantiles(
    ordered: Float64[np.ndarray, "sample cell"], level: float | Sequence[float] | np.ndarray
) -> Float64[np.ndarray, "*level cell"]:
    """NaN where there is only one sample."""
    levels = np.asarray(level, dtype=float)
    if not ((levels >= 0) & (levels <= 1)).all():
        raise InputError(f"A quantile's level lies between 0 and 1, such as 0.95; received {level}.")
    if (last := len(ordered) - 1) == 0:
        return np.full((*levels.shape, ordered.shape[1]), np.nan)
    below = np.minimum((levels * last).astype(int), last - 1)
    beyond = (levels * last - below)[..., None]
    return ordered[below] * (1 - beyond) + ordered[below + 1] * beyond
