"""Calculus for observables. It is by trapezoids, since samples may have shocks or noise that a spline would ring on."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float64

from genicon_models.expressions.evaluation import Special
from genicon_models.expressions.parsing import Call, Node, number_of, walk
from genicon_models.spec import Axis, Points, lattice


def positions_asked(tree: Node) -> Iterator[tuple[str, float]]:
    for part in walk(tree):
        if isinstance(part, Call) and part.function == "at":
            yield str(part.arguments[1]), number_of(part.arguments[2])


class Lattice:
    """The axes' grids and some `more` positions. Values have the axes (1, sample, *coordinates)."""

    def __init__(self, axes: Mapping[str, Axis], more: Sequence[tuple[str, float]]) -> None:
        self.axes = axes
        self.positions = {
            name: np.union1d(axis.grid, [position for along, position in more if along == name])
            for name, axis in axes.items()
        }
        self.coordinates = {name: self.shaped(places[None], [name]) for name, places in self.positions.items()}
        self.calculus: Special = {
            "at": self._at,
            "mean": self._mean,
            "diff": self._diff,
            "integral": lambda call, value, _: self._integral(value, str(call.arguments[1])),
            "antiderivative": self._antiderivative,
        }

    def points(self, coordinates: Sequence[str]) -> Points:
        return lattice([self.positions[name] for name in coordinates])

    def shaped(self, values: Float64[np.ndarray, "sample point"], coordinates: Sequence[str]) -> np.ndarray:
        return values.reshape(
            1, len(values), *(len(at) if name in coordinates else 1 for name, at in self.positions.items())
        )

    def _dimension(self, coordinate: Node) -> int:
        return 2 + list(self.axes).index(str(coordinate))

    def _at(self, call: Call, value: np.ndarray, along: np.ndarray, position: np.ndarray) -> np.ndarray:
        return (value + 0 * along).take(np.flatnonzero(along == position), self._dimension(call.arguments[1]))

    def _integral(self, value: np.ndarray, coordinate: str) -> np.ndarray:
        places, period = self.positions[coordinate], self.axes[coordinate].period
        gaps = np.diff(places, append=places[0] + period if period else places[-1])
        weights = self.shaped((gaps + np.roll(gaps, 1))[None] / 2, [coordinate])
        return (value * weights).sum(axis=self._dimension(coordinate), keepdims=True)

    def _mean(self, call: Call, value: np.ndarray) -> np.ndarray:
        for coordinate, axis in self.axes.items():
            value = self._integral(value, coordinate) / (axis.domain[1] - axis.domain[0])
        return value

    def _diff(self, call: Call, value: np.ndarray, along: np.ndarray, order: np.ndarray | int = 1) -> np.ndarray:
        value = value + 0 * along
        for _ in range(int(order)):
            value = np.gradient(
                value, along.ravel(), axis=self._dimension(call.arguments[1]), edge_order=2 if along.size > 2 else 1
            )
        return value

    def _antiderivative(self, call: Call, value: np.ndarray, along: np.ndarray) -> np.ndarray:
        dimension = self._dimension(call.arguments[1])
        gaps = np.diff(along, axis=dimension, prepend=along.min())
        return (gaps * (value + np.roll(value, 1, dimension)) / 2).cumsum(axis=dimension)
