"""The config of an imported store: its grid, its variables, and a task."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Float64
from numpy.lib.stride_tricks import sliding_window_view

from genicon_models.errors import InputError, suggest
from pipeline.config.experiment import Experiment
from pipeline.config.grid import MAX_GRID_POINTS
from pipeline.importing.source import Source

# A share of the spacing, within which points count as even. Files often hold them in float32.
EVEN = 1e-2
# Noise has third differences as large as its second ones, and a resolved curve far smaller ones.
NOISE_RATIO, LEAST_NOISE = 0.7, 1e-3
SURVEYED_OPERATORS, SURVEYED_PAIRS, SURVEYED_CURVES = 32, 4, 16


def grid_of(source: Source, periodic: Collection[str]) -> dict[str, Any]:
    if absent := [name for name in periodic if name not in source.positions]:
        raise InputError(
            f"--periodic: the data have no coordinate '{absent[0]}'. {suggest(absent[0], source.positions)}"
        )
    return {name: _axis(name, places, name in periodic) for name, places in source.positions.items()}


def _axis(name: str, places: Float64[np.ndarray, " position"], periodic: bool) -> dict[str, Any] | list[float]:
    if len(places) > MAX_GRID_POINTS:
        step = -(-len(places) // MAX_GRID_POINTS)
        raise InputError(
            f"{name} has {len(places):,} points, and the limit is {MAX_GRID_POINTS:,}. Use --every {name}={step}."
        )
    if len(places) < 2 or not (np.diff(places) > 0).all():
        raise InputError(f"{name} must have two or more points, in rising order.")
    spacing = (places[-1] - places[0]) / (len(places) - 1)
    if np.abs(places - np.linspace(places[0], places[-1], len(places))).max() > EVEN * spacing:
        if periodic:
            raise InputError(f"--periodic: the points of {name} are uneven.")
        return places.tolist()
    ends = [places[0], places[-1] + spacing * periodic]
    # Rid of float32's last digits, as far as that moves no point by much.
    start, end = (rounded if abs((rounded := float(f"{at:.7g}")) - at) < 1e-4 * spacing else float(at) for at in ends)
    return {"from": start, "to": end, "points": len(places), "periodic": periodic}


def tasks_of(source: Source, condition: Sequence[str], qoi: Sequence[str]) -> dict[str, Any]:
    """The QoI is by default `qoi`, `u` or the last variable. One that stands alone is predicted from frame to frame."""
    names = list(source.variables)
    if absent := [name for name in [*condition, *qoi] if name not in names]:
        raise InputError(f"The data have no variable '{absent[0]}'. {suggest(absent[0], names)}")
    chosen, rest = bool(qoi), [name for name in names if name not in condition]
    qoi = qoi or [name for name in rest if name == "u" or name.startswith("qoi")] or rest[-1:]
    condition = condition or [name for name in names if name not in qoi]
    views: dict[str, Any] = {
        name: {"of": name, "range": {along: list(map(float, ends)) for along, ends in cut.items()}}
        for name, cut in source.ranges.items()
    }
    if not condition and qoi and all("t" in source.variables[name][:-1] for name in qoi):
        frames = {"": 0, "_next": 1}
        views = {name + end: {"of": name, "frame": {"t": frame}} for name in qoi for end, frame in frames.items()}
        condition, qoi = qoi, [f"{name}_next" for name in qoi]
    if not (condition or chosen):
        raise InputError(f"The data have only {', '.join(qoi)}. Add a condition, or confirm that with --qoi {qoi[0]}.")
    return {"views": views, "tasks": {"forward": {"condition": list(condition), "qoi": list(qoi)}}}


def settings_like(model: Experiment, tasks: Collection[str], source: Source) -> dict[str, Any]:
    """What fine-tuning needs to be the same as in the model's own config."""
    shown = {name for task in tasks for name in model.tasks[task].variables}
    for name in sorted({model.view(name).of for name in shown}):
        if source.variables.get(name) != (along := model.stored[name].coordinates):
            form = f"a function of {' and '.join(along)}" if along else "a number for each pair"
            raise InputError(
                f"--like: the model needs {name}, as {form}. If yours has another name: --columns YOURS={name}"
            )
    known, settings = shown | source.variables.keys() | source.positions.keys(), model.settings()
    return {
        key: {name: value for name, value in settings.get(key, {}).items() if name in kept}
        for key, kept in {"tasks": tasks, "views": shown, "units": known, "bounds": known, "log_above": known}.items()
    } | {"report": settings["report"]}


def noisy_variables(source: Source) -> list[str]:
    step, noisy = max(1, len(source.operators) // SURVEYED_OPERATORS), []
    some = [operator.read(slice(SURVEYED_PAIRS)) for operator in source.operators[::step]]
    for name, coordinates in source.variables.items():
        if coordinates:
            places = source.positions[coordinates[-1]]
            curves = np.concatenate([pairs[name].reshape(-1, len(places))[:SURVEYED_CURVES] for pairs in some])
            second, third = (_typical_difference(places, curves, order) for order in (2, 3))
            if third > NOISE_RATIO * second and third > LEAST_NOISE * curves[np.isfinite(curves)].std(dtype=float):
                noisy.append(name)
    return noisy


def _typical_difference(
    places: Float64[np.ndarray, " point"], curves: Float[np.ndarray, "curve point"], order: int
) -> float:
    """Divided differences between observed points, scaled so that white noise gives the same for any order."""
    found = []
    for curve in curves:
        if (seen := np.isfinite(curve)).sum() > order:
            at, values = (sliding_window_view(each[seen], order + 1) for each in (places, curve))
            weights = 1 / (at[:, :, None] - at[:, None] + np.eye(order + 1)).prod(axis=2)
            found.append(np.abs((weights * values).sum(axis=1)) / np.linalg.norm(weights, axis=1))
    return float(np.median(np.concatenate(found))) if found else 0.0
