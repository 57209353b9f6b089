"""−∇·(diffusion ∇u) + reaction u = source on a rectangle, by five-point finite volumes.

Second order. Cells are centred on the grid points, so those on a side are half cells. The matrix is symmetric
and banded, and is factored once for all the sources that share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy.linalg import LinAlgError, solveh_banded

ORDER = 2
# Left, right, bottom and top: each side's points, its coordinate, and the sign of its outward normal.
SIDES = [(np.s_[..., 0, :], 0, -1), (np.s_[..., -1, :], 0, 1), (np.s_[..., 0], 1, -1), (np.s_[..., -1], 1, 1)]


@dataclass(frozen=True)
class Side:
    is_slope: bool
    given: Float[np.ndarray, "system solution x y"]  # read on that side only


@np.errstate(all="ignore")
def solve_rectangle(
    diffusion: Float[np.ndarray, "system x y"],
    reaction: Float[np.ndarray, "system x y"],
    source: Float[np.ndarray, "system solution x y"],
    sides: Sequence[Side],
    spacings: tuple[float, float],
) -> Float[np.ndarray, "system solution x y"]:
    """NaN for a system whose diffusion is not positive, or whose matrix is not positive definite."""
    rows, columns = source.shape[2:]
    widths = [
        spacing * np.r_[0.5, np.ones(size - 2), 0.5] for spacing, size in zip(spacings, (rows, columns), strict=True)
    ]
    area, resistance = np.outer(*widths), 1 / diffusion
    # Conductances to the next point in x and in y. Harmonic means are exact for layers in series.
    in_x, in_y = np.zeros((2, *diffusion.shape))
    in_x[:, :-1] = 2 / (resistance[:, 1:] + resistance[:, :-1]) * widths[1] / spacings[0]
    in_y[..., :-1] = 2 / (resistance[..., 1:] + resistance[..., :-1]) * widths[0][:, None] / spacings[1]
    diagonal = reaction * area + in_x + np.roll(in_x, 1, axis=1) + in_y + np.roll(in_y, 1, axis=2)

    load, known, fixed = source * area, np.zeros(source.shape), np.zeros((rows, columns), bool)
    for side, (edge, coordinate, outward) in zip(sides, SIDES, strict=True):
        if side.is_slope:
            load[edge] += outward * diffusion[:, None][edge] * side.given[edge] * widths[1 - coordinate]
        else:
            known[edge], fixed[edge] = side.given[edge], True
    # Known values move to the right-hand side, which keeps the matrix symmetric.
    for link, axis in ((in_x, -2), (in_y, -1)):
        if known.any():
            load += link[:, None] * np.roll(known, -1, axis) + np.roll(link[:, None] * known, 1, axis)
        link *= ~(fixed | np.roll(fixed, -1, axis))
    diagonal[:, fixed], load[..., fixed] = 1, known[..., fixed]

    solutions = np.full(source.shape, np.nan)
    bands = np.zeros((columns + 1, rows * columns), order="F")
    for system in np.flatnonzero((diffusion > 0).all(axis=(1, 2))):
        bands[0], bands[1], bands[columns] = diagonal[system].ravel(), -in_y[system].ravel(), -in_x[system].ravel()
        try:
            found = solveh_banded(bands, load[system].reshape(-1, rows * columns).T, lower=True, check_finite=False)
        except LinAlgError:
            continue
        solutions[system] = found.T.reshape(-1, rows, columns)
    return solutions
