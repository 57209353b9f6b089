"""Named arrays of the shape (operator, pair, *grid), from NumPy or HDF5. None is ever read whole."""

import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np

from genicon_models.errors import InputError, suggest
from pipeline.importing.source import Operator, Pairs, Positions, Source
from pipeline.runtime.console import say

# For axes that no array gives the positions of, by how many a variable has.
UNNAMED: dict[int, tuple[str, ...]] = {1: ("x",), 2: ("t", "x"), 3: ("t", "x", "y")}


def open_numpy(file: Path, scratch: str) -> dict[str, Any]:
    """Mapped into memory, which an archive's members can be only once they are unpacked."""
    if not zipfile.is_zipfile(file):
        return {file.stem: np.load(file, mmap_mode="r")}
    folder, arrays = mkdtemp(dir=scratch), dict[str, Any]()
    with zipfile.ZipFile(file) as archive:
        for name in archive.namelist():
            member, arrays[Path(name).stem] = archive.extract(name, folder), np.zeros(0)
            # Python objects, such as a dict of settings, are never unpickled. They count as empty.
            with suppress(ValueError):
                arrays[Path(name).stem] = np.load(member, mmap_mode="r")
    return arrays


def from_arrays(arrays: Mapping[str, Any], label: str, axes: Mapping[str, Sequence[str]]) -> Source:
    """`axes` names a variable's coordinates, where their lengths do not tell."""
    numeric = {name: array for name, array in arrays.items() if array.dtype.kind in "biuf" and array.size}
    largest: Any = max(numeric.values(), key=lambda array: array.ndim, default=np.zeros(0))
    if not 3 <= largest.ndim <= 5:
        found = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise InputError(f"{label}: give arrays of the shape (operator, pair, point). It has {found or 'none':.200}.")
    per_pair = {name: array for name, array in numeric.items() if array.shape[:2] == largest.shape[:2]}
    if absent := [name for name in axes if name not in per_pair]:
        raise InputError(f"--axes: {label} has no variable '{absent[0]}'. {suggest(absent[0], per_pair)}")
    # MATLAB saves a vector as a matrix of one row or column.
    vectors = {name: array for name, array in numeric.items() if array.size in array.shape and name not in per_pair}
    flat = {name: np.asarray(array, float).ravel() for name, array in vectors.items()}
    rising = {name: places for name, places in flat.items() if (np.diff(places) > 0).all()}
    positions: Positions = {}
    variables = {}
    for name, array in per_pair.items():
        variables[name] = tuple(axes.get(name) or _coordinates_of(label, name, array.shape[2:], rising))
        if len(variables[name]) != array.ndim - 2:
            raise InputError(f"--axes: {name} has the shape {array.shape}, so name {array.ndim - 2} coordinates.")
        for coordinate, size in zip(variables[name], array.shape[2:], strict=True):
            if coordinate not in positions.keys() | flat.keys():
                say(f"{label} gives no {coordinate}, so it runs from 0 to 1. Else: --set grid.{coordinate}.to=2")
            if len(positions.setdefault(coordinate, flat.get(coordinate, np.linspace(0, 1, size)))) != size:
                raise InputError(f"{label}: {name} does not fit {coordinate}. Name its axes: --axes {name}=t,x")
    parameters = {name: each for name, each in flat.items() if name not in positions and len(each) == len(largest)}
    if unused := arrays.keys() - per_pair.keys() - positions.keys() - parameters.keys():
        say(f"{label}: not used, as they are not real numbers by (operator, pair): {', '.join(sorted(unused)):.200}.")

    def read(operator: int, pairs: slice) -> Pairs:
        return {name: np.asarray(array[operator, pairs]) for name, array in per_pair.items()}

    operators = [
        Operator(
            f"{label}, operator {at}", largest.shape[1], partial(read, at), {n: v[at] for n, v in parameters.items()}
        )
        for at in range(len(largest))
    ]
    return Source(positions, variables, operators)


def _coordinates_of(label: str, name: str, sizes: Sequence[int], rising: Positions) -> list[str]:
    found = []
    for index, size in enumerate(sizes):
        fitting = [along for along, places in rising.items() if len(places) == size]
        if len(fitting) > 1 or (fitting and sizes.count(size) > 1):
            example = f"--axes {name}={','.join(UNNAMED[len(sizes)])}"
            raise InputError(
                f"{label}: the lengths of {name} do not tell which axis is {' or '.join(fitting)}. Say: {example}"
            )
        found.append(fitting[0] if fitting else UNNAMED[len(sizes)][index])
    return found
