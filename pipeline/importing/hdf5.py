"""HDF5 files: PDEBench's one-dimensional layout, the ICON group's, or plain named arrays."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from numbers import Real

import h5py
import numpy as np
from jaxtyping import Float, Int

from genicon_models.errors import InputError
from pipeline.importing.arrays import from_arrays
from pipeline.importing.source import Operator, Pairs, Positions, Source

ICON_PARTS = ("cond_k", "cond_v", "qoi_k", "qoi_v")


def from_hdf5(file: h5py.File, label: str, axes: Mapping[str, Sequence[str]]) -> Source:
    if "tensor" in file:
        return _from_pdebench(file, label)
    groups = ["/"] if "cond_k" in file else [name for name in file if isinstance(file[name], h5py.Group)]
    if groups and "cond_k" in file[groups[0]]:
        return _from_icon(file, sorted(groups, key=lambda name: (len(name), name)), label)
    paths: list[str] = []
    file.visit(paths.append)
    paths = [path for path in paths if isinstance(file[path], h5py.Dataset)]
    if len(arrays := {path.rpartition("/")[2]: file[path] for path in paths}) < len(paths):
        raise InputError(
            f"{label}: its groups repeat names. Stack them as arrays of the shape (operator, pair, point)."
        )
    return from_arrays(arrays, label, axes)


def _from_pdebench(file: h5py.File, label: str) -> Source:
    """One operator, with its parameters as attributes. The times have one entry too many."""
    tensor = file["tensor"]
    if tensor.ndim != 3 or not {"t-coordinate", "x-coordinate"} <= file.keys():
        raise InputError(f"{label}: expected /tensor of shape (N, T, X), with /t-coordinate and /x-coordinate.")
    positions = {"t": file["t-coordinate"][: tensor.shape[1]], "x": file["x-coordinate"][:]}
    if tuple(places.size for places in positions.values()) != tensor.shape[1:]:
        raise InputError(f"{label}: its coordinates do not fit /tensor, of shape {tensor.shape}.")
    parameters = {
        re.sub(r"\W", "_", name): float(value) for name, value in file.attrs.items() if isinstance(value, Real)
    }
    operator = Operator(label, len(tensor), lambda pairs: {"u": tensor[pairs]}, parameters)
    return Source({name: places.astype(float) for name, places in positions.items()}, {"u": ("t", "x")}, [operator])


@dataclass(frozen=True)
class _Term:
    """One variable among the entries of `cond` or `qoi`."""

    part: str
    entries: Int[np.ndarray, " entry"]
    channel: int
    places: dict[str, Float[np.ndarray, " entry"]]


def _from_icon(file: h5py.File, groups: Sequence[str], label: str) -> Source:
    """A group for each operator, with keys and values of the shape (pair, entry, channel)."""

    def arrays(group: str, pairs: slice) -> dict[str, np.ndarray]:
        if lacking := [part for part in ICON_PARTS if part not in file[group]]:
            raise InputError(f"{label}, group {group}: it has no {lacking[0]}.")
        return {part: np.atleast_3d(file[group][part][pairs]) for part in ICON_PARTS}

    first = arrays(groups[0], slice(1))
    terms = _terms("cond", first) | _terms("qoi", first)
    coordinates = dict.fromkeys(name for term in terms.values() for name in term.places)
    positions: Positions = {
        name: np.unique(np.concatenate([term.places.get(name, []) for term in terms.values()])) for name in coordinates
    }
    cells = {
        name: [np.searchsorted(positions[along], at) for along, at in term.places.items()]
        for name, term in terms.items()
    }

    def read(group: str, pairs: slice) -> Pairs:
        found, placed = arrays(group, pairs), {}
        for part, values in found.items():
            alike = values.shape == (len(found["cond_k"]), *first[part].shape[1:])
            if not alike or (part.endswith("_k") and not np.allclose(values, first[part], atol=0)):
                raise InputError(
                    f"{label}, group {group}: its {part} differs in shape or points from the first pair's. "
                    "Import each kind of problem apart, and scattered points as a table."
                )
        for name, term in terms.items():
            values = found[f"{term.part}_v"][:, term.entries, term.channel]
            placed[name] = np.full((len(values), *(len(positions[along]) for along in term.places)), np.nan)
            np.moveaxis(placed[name], 0, -1)[tuple(cells[name])] = values.T if term.places else values[:, 0]
        return placed

    operators = [
        Operator(f"{label}, group {group}", len(file[group].get("cond_k", [0])), partial(read, group))
        for group in groups
    ]
    ranges = {
        name: {
            along: (at.min(), at.max()) for along, at in term.places.items() if np.ptp(at) < np.ptp(positions[along])
        }
        for name, term in terms.items()
    }
    variables = {name: tuple(term.places) for name, term in terms.items()}
    return Source(positions, variables, operators, {name: cut for name, cut in ranges.items() if cut})


def _terms(part: str, first: Mapping[str, np.ndarray]) -> dict[str, _Term]:
    """A column of keys that holds only 0 and 1 tells terms apart, such as a control from an initial value."""
    keys = np.vectorize(lambda key: float(f"{key:.7g}"))(first[f"{part}_k"][0])
    is_marker = np.isin(keys, [0, 1]).all(axis=0)
    kinds = np.unique(keys * is_marker, axis=0, return_inverse=True)[1].ravel()
    terms = []
    for kind in dict.fromkeys(kinds):
        entries = np.flatnonzero(kinds == kind)
        varying = [column for column in keys[entries].T if np.ptp(column)]
        if len(varying) > 2 or len(np.unique(keys[entries], axis=0)) < len(entries):
            raise InputError(f"{part}_k must give each entry a point of its own, in one or two coordinates.")
        places = dict(zip("xy", varying, strict=False))
        terms += [_Term(part, entries, channel, places) for channel in range(first[f"{part}_v"].shape[2])]
    return {part + f"_{index + 1}" * (index > 0): term for index, term in enumerate(terms)}
