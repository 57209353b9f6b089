"""Prompt tables as data sets: each prompt is an operator. Its pairs wait on disk until the grid is known."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Float64

from genicon_models.errors import InputError
from genicon_models.spec import Axis, Variable, coordinates_of
from pipeline.importing.source import Operator, Pairs, Positions, Source
from pipeline.runtime.shelf import Shelf
from pipeline.tables.blocks import in_blocks
from pipeline.tables.cells import Sheet, is_prose, plain_name
from pipeline.tables.naming import Naming
from pipeline.tables.rows import LABELS, Numbers, gather_rows

COORDINATES = ("t", "x", "y")
# Where pairs have positions of their own, the grid has this many points for each of a typical pair, up to a limit.
POINTS_PER_READING, MOST_POINTS = 2, 128
SAMPLED_POSITIONS = 500_000


@dataclass
class _Gathered:
    variables: dict[str, Variable]
    shelf: Shelf[list[Numbers]] = field(default_factory=Shelf)
    counts: dict[str, int] = field(default_factory=dict)
    # For each coordinate: the distinct positions of the first pairs, and the extremes of all.
    seen: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    sampled: int = 0
    ends: dict[str, tuple[float, float]] = field(default_factory=dict)


def from_tables(
    files: Mapping[str, Path], naming: Naming, wanted: Sequence[str], like: dict[str, Variable] | None
) -> Source:
    """Of the `wanted` columns, or all that hold numbers; or of the variables `like` a model's, on their grids."""
    parts: list[_Gathered] = []
    for label, file in files.items():
        known = parts[0].variables if parts else like
        parts.append(in_blocks(file, label, naming, partial(_gather, known, wanted, bool(like))))
    variables = parts[0].variables
    if like:
        positions = {axis.name: np.array(axis.grid) for variable in like.values() for axis in variable.axes}
    else:
        positions = {name: _choose_grid(name, parts) for name in coordinates_of(variables)}

    def read(shelf: Shelf[list[Numbers]], index: int, pairs: slice) -> Pairs:
        chosen = shelf[index][pairs]
        return {
            name: np.stack([_placed(own, name, each, positions) for own in chosen]) for name, each in variables.items()
        }

    operators = [
        Operator(label, count, partial(read, part.shelf, index))
        for part in parts
        for index, (label, count) in enumerate(part.counts.items())
    ]
    return Source(positions, {name: variable.coordinates for name, variable in variables.items()}, operators)


def _gather(
    known: dict[str, Variable] | None, wanted: Sequence[str], bounded: bool, sheets: Iterable[Sheet]
) -> _Gathered:
    found = _Gathered(known or {})
    for sheet in sheets:
        if not (bounded or wanted):
            sheet = replace(sheet, cells=sheet.cells.rename(columns=lambda name: re.sub(r"\W+", "_", name).strip("_")))
        found.variables = found.variables or _describe(sheet, wanted)
        prompts: dict[str, list[Numbers]] = defaultdict(list)
        for rows in gather_rows(sheet, found.variables, found.variables, check_domains=bounded):
            if empty := [name for name in found.variables if np.isnan(rows.numbers[name]).all()]:
                raise InputError(
                    f"{rows.place}: pair '{rows.pair}' has no value of {empty[0]}. Fill it in, or leave it out."
                )
            prompts[rows.prompt].append(rows.numbers)
            for name in coordinates_of(found.variables):
                places = np.unique(rows.numbers[name][~np.isnan(rows.numbers[name])])
                low, high = found.ends.get(name, (np.inf, -np.inf))
                found.ends[name] = min(low, places[0]), max(high, places[-1])
                if found.sampled < SAMPLED_POSITIONS or name not in found.seen:
                    found.seen[name].append(places)
                    found.sampled += len(places)
        found.shelf.extend(prompts.values())
        found.counts |= {f"{sheet.source}, prompt '{prompt}'": len(pairs) for prompt, pairs in prompts.items()}
    if not found.counts:
        raise InputError("The table has no rows under its header.")
    return found


def _describe(sheet: Sheet, wanted: Sequence[str]) -> dict[str, Variable]:
    """Each variable is a function of the fewest coordinates that give it one value within a pair."""
    if not (coordinates := list(filter(sheet.has, COORDINATES))):
        raise InputError(f"{sheet.source} has no column t, x or y. Say which is its coordinate: --columns YOURS=t")
    others = [name for name in sheet.cells.columns if name and plain_name(name) not in (*LABELS, *COORDINATES)]
    names = list(wanted) or [name for name in others if not is_prose(sheet.column(name))]
    labels = {label: sheet.labels(label).to_numpy() for label in ("prompt", "pair")}
    table = pd.DataFrame(labels | sheet.numbers([name for name in [*coordinates, *names] if sheet.has(name)]))
    subsets = [subset for size in range(len(coordinates) + 1) for subset in combinations(coordinates, size)]

    def varies_along(name: str) -> Sequence[str]:
        if name in table:
            for subset in subsets:
                keys = ["prompt", "pair", *subset]
                if not table[[*keys, name]].dropna().drop_duplicates().duplicated(keys).any():
                    return subset
        return coordinates

    return {name: Variable(axes=tuple(Axis(name=along, grid=()) for along in varies_along(name))) for name in names}


def _choose_grid(name: str, parts: Sequence[_Gathered]) -> Float64[np.ndarray, " position"]:
    """The table's own positions if its pairs share them; else a grid that is dense where they are."""
    seen = [places for part in parts for places in part.seen[name]]
    ends = np.array([part.ends[name] for part in parts])
    every, room = (
        np.concatenate([*seen, [ends.min(), ends.max()]]),
        POINTS_PER_READING * int(np.median(list(map(len, seen)))),
    )
    if len(distinct := np.unique(every)) <= max(room, MOST_POINTS * (len(every) > 20 * len(distinct))):
        return distinct
    return np.unique(np.quantile(every, np.linspace(0, 1, min(room, MOST_POINTS)), method="nearest"))


def _placed(own: Numbers, name: str, variable: Variable, positions: Positions) -> np.ndarray:
    """Each reading goes to the nearest grid point; along one coordinate, on the line to its neighbour."""
    seen, grids = ~np.isnan(own[name]), [positions[along] for along in variable.coordinates]
    places, values = [own[along][seen] for along in variable.coordinates], own[name][seen]
    if not grids:
        return values[0]
    nearest = [np.searchsorted((grid[1:] + grid[:-1]) / 2, at) for grid, at in zip(grids, places, strict=True)]
    if len(grids) == 1:
        order = places[0].argsort()
        values = np.interp(grids[0][nearest[0]], places[0][order], values[order])
    placed = np.full(list(map(len, grids)), np.nan)
    placed[*nearest] = values
    return placed
