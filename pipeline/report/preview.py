"""A picture of a few simulated operators."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float32
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pipeline.config.experiment import Experiment
from pipeline.report.style import as_svg, panels, with_units

OPERATORS_DRAWN = 3
PAIRS_DRAWN = 6
MOST_VARIABLES = 8


@as_svg
def preview_figure(experiment: Experiment, arrays: Mapping[str, Float32[np.ndarray, "operator ..."]]) -> Figure:
    """A column for each operator, and a row for each function."""
    stored = experiment.stored
    functions = [name for name, variable in stored.items() if variable.coordinates]
    shown = (functions or [name for name, variable in stored.items() if variable.per_pair])[-MOST_VARIABLES:]
    parameters = [name for name, variable in stored.items() if not variable.coordinates and not variable.per_pair]
    figure, grid = panels(len(shown), OPERATORS_DRAWN, 2.3)
    for operator, column in enumerate(grid.T):
        for name, axes in zip(shown, column, strict=True):
            values = arrays[name][operator]
            _draw(axes, experiment, name, values if stored[name].per_pair else values[None])
        settings = [f"{name} = {arrays[name][operator]:.3g}" for name in parameters[:8]]
        lines = [", ".join(settings[start : start + 2]) for start in range(0, len(settings), 2)]
        column[0].set_title("\n".join([f"Operator {operator}", *lines]))
    return figure


def _draw(axes: Axes, experiment: Experiment, name: str, pairs: Float32[np.ndarray, "pair ..."]) -> None:
    """Several pairs as curves, or the first as a map; of three coordinates, the last frame."""
    coordinates = experiment.stored[name].coordinates[-2:]
    positions = [experiment.grid[coordinate].values for coordinate in coordinates]
    *across, upward = [with_units(label, experiment.units) for label in (*coordinates, name)[:2]]
    axes.set(xlabel="".join(across) or "pair", ylabel=upward)
    if len(coordinates) == 2:
        plane = pairs[0].reshape(-1, *pairs.shape[-2:])[-1]
        drawn = axes.pcolormesh(*positions, plane.T, shading="nearest", rasterized=True)
        axes.figure.colorbar(drawn, ax=axes, label=with_units(name, experiment.units))
    elif coordinates:
        scattered = experiment.has_point_noise(name) or np.isnan(pairs).any()
        axes.plot(positions[0], pairs[:PAIRS_DRAWN].T, "." if scattered else "-", linewidth=1.2, markersize=3)
    else:
        axes.plot(pairs, ".")
