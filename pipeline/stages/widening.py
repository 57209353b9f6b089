"""The command that trains a model again, on a domain that holds a user's points."""

import math
import shlex

import numpy as np

from pipeline.config.grid import MAX_GRID_POINTS, Axis
from pipeline.registry.models import FoundModel


def widening_advice(model: FoundModel, coordinate: str, extent: tuple[float, float]) -> str:
    card = model.predictor.card
    if "config" not in card:
        return ""
    if card["config"]["equation"]["kind"] == "imported":
        return " The model learnt from imported data: import some that reach this far, and train on those."
    if card["config"]["equation"]["kind"] == "mixture":
        return f" This model takes any domain once it is stretched onto that one: rescale {coordinate}."
    axis = Axis.model_validate(card["config"]["grid"][coordinate])
    points = axis.values
    before, after = _steps(points[0], points[1], extent[0]), _steps(points[-1], points[-2], extent[1])
    if axis.listed:
        grid = str([*before[::-1], *points, *after])
    else:
        start, end = min([axis.start, *before]), max([axis.end, *after])
        # The least-squares network takes few components, so it gets a coarser grid, not a longer one.
        kept = model.predictor.spec.architecture.network == "least_squares"
        count = min(MAX_GRID_POINTS, axis.points + (0 if kept else len(before) + len(after)))
        grid = f"{{from: {start:g}, to: {end:g}, points: {count}{', periodic: true' * axis.periodic}}}"
    # A store holds the files of a Python equation, which a model does not.
    store = card["data"][0].get("location") if card["config"]["equation"]["kind"] == "python" else None
    conf = f"{store}/config.yaml" if store else model.folder
    command = ["genicon", "run", conf, "--set", f"grid.{coordinate}={grid}", "--set", f"name={card['name']}_wider"]
    return f" To train on one that holds this table:\n  {shlex.join(command)}"


def _steps(end: float, inside: float, target: float) -> list[float]:
    """From an end of a grid to the target or just past it, as far apart as its last points, or in 64 steps."""
    count = min(64, math.ceil((target - end) / (end - inside) - 1e-9))
    step = max(end - inside, (target - end) / 64, key=abs)
    return [float(f"{point:.6g}") for point in end + step * np.arange(1, count + 1)]
