"""A table's rows, checked and gathered by pair."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float64, Int

from genicon_models.errors import InputError
from genicon_models.spec import Variable, coordinates_of
from pipeline.tables.cells import Sheet

LABELS = ("prompt", "pair", "role")
Numbers = dict[str, Float64[np.ndarray, " row"]]


class OutsideDomainError(InputError):
    def __init__(self, message: str, coordinate: str, extent: tuple[float, float]) -> None:
        super().__init__(message)
        self.coordinate, self.extent = coordinate, extent


@dataclass(frozen=True)
class Rows:
    """Those of one pair."""

    prompt: str
    pair: str
    roles: set[str]
    numbers: Numbers
    place: str

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.place}: pair '{self.pair}': {error}") from None


def gather_rows(
    sheet: Sheet, variables: Mapping[str, Variable], needed: Iterable[str], check_domains: bool = True
) -> list[Rows]:
    """In order of first appearance. Columns of variables that are not `needed` may be absent."""
    required = {name: variables[name] for name in needed}
    if missing := [name for name in ["pair", *coordinates_of(required), *required] if not sheet.has(name)]:
        found = ", ".join(f"{name:.30}" for name in sheet.cells.columns[:20])
        raise InputError(
            f"{sheet.source} has no column '{missing[0]}'. Add it, or say which it is, as in "
            f"--columns YOURS={missing[0]}. Its columns are: {found}."
        )
    names = [*coordinates_of(variables), *variables]
    numbers = dict.fromkeys(names, np.full(len(sheet.cells), np.nan)) | sheet.numbers(list(filter(sheet.has, names)))
    filled = np.any([~np.isnan(column) for column in numbers.values()], axis=0)
    prompts, pairs, roles = _read_labels(sheet, filled)
    owners = pd.factorize(pd.factorize(prompts)[0] * len(pairs) + pd.factorize(pairs)[0])[0]
    for name, variable in variables.items():
        for coordinate in variable.coordinates:
            unplaced = ~np.isnan(numbers[name]) & np.isnan(numbers[coordinate])
            sheet.refuse(unplaced, f"{name} is given, but not its {coordinate}. Fill that in.")
    if check_domains:
        _check_domains(sheet, variables, numbers)
    numbers |= {name: _without_repeats(sheet, name, variable, numbers, owners) for name, variable in variables.items()}
    kept = np.flatnonzero(filled)
    kept = kept[owners[kept].argsort(kind="stable")]
    return [
        Rows(
            prompts[rows[0]] or "1",
            pairs[rows[0]],
            set(roles[rows]) - {""},
            {name: column[rows] for name, column in numbers.items()},
            f"{sheet.source}, row {sheet.cells.index[rows[0]]}",
        )
        for rows in (np.split(kept, np.flatnonzero(np.diff(owners[kept])) + 1) if len(kept) else [])
    ]


def _read_labels(sheet: Sheet, filled: Bool[np.ndarray, " row"]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    prompts, pairs, roles = map(sheet.labels, LABELS)
    roles = roles.str.lower()
    sheet.refuse(filled & (pairs == ""), "the pair is not named. Repeat its name on each of its rows.")
    if (prompts != "").any():
        sheet.refuse(filled & (prompts == ""), "the prompt is not named. Repeat its name on each of its rows.")
    sheet.refuse(filled & ~roles.isin(["", "demo", "question"]), "the role must be demo, question or empty.")
    return prompts.to_numpy(object), pairs.to_numpy(object), roles.to_numpy(object)


def _check_domains(sheet: Sheet, variables: Mapping[str, Variable], numbers: Numbers) -> None:
    for coordinate in coordinates_of(variables):
        positions = numbers[coordinate]
        axes = {name: axis for name, one in variables.items() for axis in one.axes if axis.name == coordinate}
        nowhere = ~np.isnan(positions) & ~np.any([axis.holds(positions) for axis in axes.values()], axis=0)
        for name, axis in axes.items():
            seen = ~np.isnan(numbers[name])
            for row in np.flatnonzero(nowhere | (seen & ~axis.holds(positions)))[:1]:
                place = f"{sheet.source}, row {sheet.cells.index[row]}: {axis.outside(positions[row])}"
                raise OutsideDomainError(place, coordinate, (np.nanmin(positions), np.nanmax(positions)))


def _without_repeats(
    sheet: Sheet, name: str, variable: Variable, numbers: Numbers, owners: Int[np.ndarray, " row"]
) -> Float64[np.ndarray, " row"]:
    """The variable's column, with each reading on only one row. Two values for one point are refused."""
    places = {"pair": owners, **{coordinate: numbers[coordinate] for coordinate in variable.coordinates}}
    readings = pd.DataFrame({**places, name: numbers[name]}).dropna().drop_duplicates()
    for row in readings.index[readings.duplicated(list(places))][:1]:
        where = f" at this {' and '.join(variable.coordinates)}" if variable.axes else ""
        sheet.fail(row, f"this pair already has another value of {name}{where}. Keep one, or name a new pair.")
    return readings[name].reindex(range(len(owners))).to_numpy()


def observed(variables: Mapping[str, Variable], own: Numbers) -> dict[str, object]:
    found: dict[str, object] = {}
    for name, variable in variables.items():
        if (seen := ~np.isnan(own[name])).any():
            points = np.transpose([own[coordinate][seen] for coordinate in variable.coordinates])
            found[name] = (points, own[name][seen]) if variable.axes else own[name][seen][0]
    return found
