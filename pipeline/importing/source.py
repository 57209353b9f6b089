"""What every kind of file is read into: a description, and a way to fetch some pairs of one operator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Float64

from genicon_models.errors import InputError, suggest

Positions = dict[str, Float64[np.ndarray, " position"]]
Pairs = dict[str, Float[np.ndarray, "pair ..."]]


@dataclass(frozen=True)
class Operator:
    label: str  # for messages
    pairs: int
    read: Callable[[slice], Pairs]
    parameters: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Source:
    positions: Positions
    variables: dict[str, tuple[str, ...]]  # with the coordinates of each
    operators: Sequence[Operator]
    # The stretch of a coordinate that a variable keeps to, where that is not all of it.
    ranges: dict[str, dict[str, tuple[float, float]]] = field(default_factory=dict)

    def transformed(self, change: Callable[[Pairs], Pairs]) -> Self:
        def changed(operator: Operator) -> Operator:
            return replace(operator, read=lambda pairs: change(operator.read(pairs)))

        return replace(self, operators=list(map(changed, self.operators)))

    def renamed(self, chosen: Mapping[str, str]) -> Self:
        """`chosen` has the old names in lower case."""
        known = [*self.positions, *self.variables]
        if absent := [old for old in chosen if old not in map(str.casefold, known)]:
            raise InputError(f"--columns: the data have no '{absent[0]}'. {suggest(absent[0], known)}")
        new = {old: chosen.get(old.casefold(), old) for old in known}
        if len(set(new.values())) < len(new):
            raise InputError("--columns: two of the data's names would become the same.")
        return replace(
            self.transformed(lambda pairs: {new[name]: values for name, values in pairs.items()}),
            positions={new[name]: places for name, places in self.positions.items()},
            variables={new[name]: tuple(new[each] for each in along) for name, along in self.variables.items()},
            ranges={new[name]: {new[each]: ends for each, ends in cut.items()} for name, cut in self.ranges.items()},
        )


def joined(sources: Sequence[Source]) -> Source:
    """The operators of several files, which must agree in all else."""
    first = sources[0]
    for other in sources[1:]:
        if other.variables != first.variables or not all(
            places.shape == other.positions[name].shape and np.allclose(places, other.positions[name], atol=0)
            for name, places in first.positions.items()
        ):
            raise InputError(
                f"{other.operators[0].label} has other variables or coordinates than {first.operators[0].label}. "
                "Import them apart."
            )
    return replace(first, operators=[operator for source in sources for operator in source.operators])
