"""Conformal risk control: the least factor on a band's width at which it misses no more often than it says.

Operators are what is exchangeable, so each counts once, however many points it has.
"""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float64

from genicon_models.prediction import Prediction
from genicon_models.spec import Variable

LEVEL = 0.9
# With fewer, the guarantee needs a band that has missed nothing, or nearly.
FEWEST_OPERATORS = 20
FACTORS = np.geomspace(0.1, 1000, 925)


def needed_factors(
    prediction: Prediction, truth: Float64[np.ndarray, " cell"], variable: Variable
) -> Float64[np.ndarray, " _"]:
    """For each true value, the widening about the mean at which the band would just hold it."""
    known = ~np.isnan(truth)
    centre = variable.scaled(prediction.smooth).mean(axis=0)[known]
    edges = variable.scaled(prediction.quantile([0.5 - LEVEL / 2, 0.5 + LEVEL / 2]))[:, known] - centre
    error = variable.scaled(truth[known]) - centre
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(error == 0, 0, np.abs(error) / np.where(error > 0, edges[1], -edges[0]).clip(0))


def least_factor(needed: Sequence[Float64[np.ndarray, " _"]]) -> float:
    """Infinite where no factor will do."""
    misses = sum(1 - np.searchsorted(np.sort(own), FACTORS, side="right") / len(own) for own in needed)
    holding = FACTORS[(misses + 1) / (len(needed) + 1) <= 1 - LEVEL]
    return float(holding[0]) if len(holding) else np.inf
