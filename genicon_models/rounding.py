"""Measurements are written down to a few digits. Taken as exact, their rounding would be extrapolated as signal."""

import math

import numpy as np
from jaxtyping import Float64

# The rounding steps that models train on, as shares of a variable's spread. Finer ones do not matter, and
# coarser ones are round numbers that someone chose, such as a load of 2.
FINEST, COARSEST = 3e-4, 0.25


def rounding_steps(
    values: Float64[np.ndarray, "curve point"], spread: float, least: float = FINEST
) -> Float64[np.ndarray, " curve"]:
    """The power of ten that each curve was rounded to, by decimals or by significant digits; 0 if it is exact.

    Zeros say nothing about rounding, so they serve as padding.
    """
    finest, too_coarse = math.ceil(math.log10(least * spread)), math.floor(math.log10(COARSEST * spread)) + 1
    sizes, telling = np.abs(values), values != 0
    last_digit = np.where(telling, finest - 1.0, np.inf)
    for exponent in range(finest, too_coarse + 1):
        steps = sizes / 10.0**exponent
        # The tolerance is that of a value that has been through float32.
        last_digit[telling & (np.abs(steps - steps.round()) <= 1e-7 * steps)] = exponent
    first_digit = np.floor(np.log10(np.where(telling, sizes, 1e-300)))
    at_largest = (last_digit + first_digit.max(axis=1, keepdims=True) - first_digit).min(axis=1)
    exponents = np.where(at_largest < too_coarse, at_largest, last_digit.min(axis=1))
    constant = (telling.sum(axis=1) > 1) & ((values == values[:, :1]) | ~telling).all(axis=1)
    return np.where((finest <= exponents) & (exponents < too_coarse) & ~constant, 10.0**exponents, 0.0)
