"""η for prediction. A scrambled Sobol sequence is repeatable, and gives far steadier summaries than chance."""

from functools import lru_cache

import numpy as np
import torch
from jaxtyping import Float, Float64
from torch import Tensor

from genicon_models.spec import ModelSpec, Points


@lru_cache(maxsize=4)
def _sobol_normals(samples: int, width: int, seed: int) -> Float[Tensor, "sample noise"]:
    uniform = torch.quasirandom.SobolEngine(width, scramble=True, seed=seed).draw(samples, dtype=torch.float64)
    return torch.special.ndtri(uniform.clamp(1e-9, 1 - 1e-9)).float()


def question_noise(spec: ModelSpec, samples: int, seed: int, key: tuple[int, ...]) -> Float[Tensor, "sample noise"]:
    """Sample i has the same operator part for every question. The rest is shuffled by the question's key."""
    if (width := spec.noise_width) == 0:
        return torch.zeros(samples, 0)
    normals = _sobol_normals(samples, width, seed)
    order = torch.from_numpy(np.random.default_rng([seed, *key]).permutation(samples))
    return torch.cat([normals[:, : spec.operator_noise], normals[order, spec.operator_noise :]], dim=1)


def shared_noise(samples: int, width: int, seed: int) -> Float[Tensor, "sample noise"]:
    """The same for every question, and independent of η."""
    return _sobol_normals(samples, width, seed)[np.random.default_rng(seed).permutation(samples)]


def point_noise(samples: int, points: Points, key: tuple[int, ...]) -> Float64[np.ndarray, "sample point"]:
    """Standard normal, and stratified over the samples. It is dealt out by position, not by the order of asking."""
    random = np.random.default_rng(key)
    strata = random.permuted(np.tile(np.arange(samples), (len(points), 1)), axis=1)
    # Anywhere in its stratum: midpoints would cut off the tails, which decide the extremes of a long curve.
    uniform = (strata + random.uniform(1e-9, 1 - 1e-9, strata.shape)) / samples
    return torch.special.ndtri(torch.from_numpy(uniform)).numpy()[np.lexsort(points.T).argsort()].T
