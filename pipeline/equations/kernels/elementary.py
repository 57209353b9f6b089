"""exp, tanh, sin and cos for kernels. In float32 they are polynomials, good to a few units in the last place.

A loop that calls the C library cannot be vectorised, which makes a flux such as tanh(u) many times slower.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import float32, njit
from numba.extending import overload

from pipeline.equations.kernels.options import FAST

# Taylor's coefficients, highest power first: of exp(x), and of sin(x)/x and tanh(x)/x in x².
_EXP = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))
_SINE = tuple(np.float32((-1) ** power / math.factorial(2 * power + 1)) for power in range(6, -1, -1))
_TANH = tuple(map(np.float32, (62 / 2835, -17 / 315, 2 / 15, -1 / 3, 1)))
_INLINED: Any = FAST | {"forceinline": True}


def _in_float32(exact: np.ufunc) -> Callable[[Callable[[Any], Any]], Callable[[Any], Any]]:
    """A function for kernels that is the decorated one on float32, and `exact` on anything else."""

    def register(quick: Callable[[Any], Any]) -> Callable[[Any], Any]:
        overload(quick, jit_options=_INLINED, strict=False)(lambda x: quick if x == float32 else lambda x: exact(x))
        return quick

    return register


@njit(**FAST)
def _polynomial(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    total = np.float32(0)
    for index in range(len(coefficients)):
        total = total * x + coefficients[index]
    return total


@njit(**FAST)
def _sine(x: np.float64) -> np.float32:
    half_turns = np.rint(x * (1 / np.pi))
    rest = np.float32(x - half_turns * np.pi)
    sign = np.float32(1 - 2 * (half_turns - 2 * np.floor(0.5 * half_turns)))
    return sign * rest * _polynomial(_SINE, rest * rest)


@_in_float32(np.exp)
def exp(x: np.float32) -> np.float32:
    bounded = np.float32(-88) if x < np.float32(-88) else np.float32(89) if x > np.float32(89) else x
    doublings = np.rint(bounded * np.float32(1 / math.log(2)))
    power_of_two = np.int32((np.int32(doublings) + 127) << 23).view(np.float32)
    return power_of_two * _polynomial(_EXP, np.float32(bounded - doublings * math.log(2)))


@_in_float32(np.tanh)
def tanh(x: np.float32) -> np.float32:
    far = np.float32(1) - np.float32(2) / (exp(x + x) + np.float32(1))
    return x * _polynomial(_TANH, x * x) if abs(x) < np.float32(0.3) else far


@_in_float32(np.sin)
def sin(x: np.float32) -> np.float32:
    return _sine(np.float64(x))


@_in_float32(np.cos)
def cos(x: np.float32) -> np.float32:
    return _sine(np.float64(x) + np.pi / 2)
