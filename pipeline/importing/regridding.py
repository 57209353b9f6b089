"""A source on fewer points, or on those of a model."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from genicon_models.errors import InputError, suggest
from genicon_models.spec import Axis
from pipeline.importing.source import Pairs, Source


def thinned(source: Source, every: Mapping[str, int]) -> Source:
    if absent := [name for name in every if name not in source.positions]:
        raise InputError(f"--every: the data have no coordinate '{absent[0]}'. {suggest(absent[0], source.positions)}")
    cuts = {name: slice(None, None, every.get(name)) for name in source.positions}

    def thin(pairs: Pairs) -> Pairs:
        return {name: values[:, *map(cuts.__getitem__, source.variables[name])] for name, values in pairs.items()}

    return replace(source.transformed(thin), positions={name: at[cuts[name]] for name, at in source.positions.items()})


def regridded(source: Source, axis: Axis) -> Source:
    """By straight lines. Points that the data do not reach are gaps."""
    old, new = source.positions[axis.name], np.array(axis.grid)
    if len(outside := old[~axis.holds(old)]):
        raise InputError(f"--like: {axis.outside(outside[0])}")
    place = np.interp(new, old, np.arange(len(old))).round(4)
    below, above = np.floor(place).astype(int), np.ceil(place).astype(int)
    reach = (old[-1] - old[0]) / len(old) / 2
    share = np.where((old[0] - reach <= new) & (new <= old[-1] + reach), place - below, np.nan)

    def move(pairs: Pairs) -> Pairs:
        for name, coordinates in source.variables.items():
            if axis.name in coordinates:
                values = np.moveaxis(pairs[name], dimension := 1 + coordinates.index(axis.name), -1)
                pairs[name] = np.moveaxis(values[..., below] * (1 - share) + values[..., above] * share, -1, dimension)
        return pairs

    return replace(source.transformed(move), positions=source.positions | {axis.name: new})
