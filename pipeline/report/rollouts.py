"""One trajectory of a rollout, in space and time."""

from collections.abc import Mapping

import numpy as np
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from genicon_models.spec import ModelSpec
from pipeline.report.style import as_svg, panels, with_units
from pipeline.sampling.findings import Example


def drawable(example: Example, spec: ModelSpec) -> list[str]:
    """The QoIs that have a picture in space and time."""
    return [name for name in example.prediction.at if example.prediction.later and len(spec.variables[name].axes) == 1]


@as_svg
def space_time_figure(example: Example, spec: ModelSpec, units: Mapping[str, str]) -> Figure:
    names, posed = drawable(example, spec), example.posed
    figure, grid = panels(len(names), 4 if posed.truth else 3, 2.6)
    for name, row in zip(names, grid, strict=True):
        curves = [step[name] for step in example.prediction.steps]
        mean, spread = np.array([curve.mean for curve in curves]), np.array([curve.std for curve in curves])
        shared = Normalize(mean.min(), mean.max())
        maps = {"Mean": (mean, shared, "viridis")}
        if posed.truth:
            truth = np.array([(step.truth or {})[name] for step in posed.steps])
            maps |= {"Truth": (truth, shared, "viridis"), "Mean − truth": (mean - truth, CenteredNorm(), "RdBu_r")}
        else:
            maps["One sample"] = (np.array([curve.samples[0] for curve in curves]), shared, "viridis")
        maps["Spread"] = (np.nan_to_num(spread), Normalize(0), "magma")
        points, order = np.unique(curves[0].points[name], return_index=True)
        for axes, (title, (values, norm, colours)) in zip(row, maps.items(), strict=True):
            steps = 1 + np.arange(len(curves))
            drawn = axes.pcolormesh(points, steps, values[:, order], norm=norm, cmap=colours, rasterized=True)
            figure.colorbar(drawn, ax=axes)
            axes.set(title=title, xlabel=with_units(spec.variables[name].coordinates[0], units))
            axes.yaxis.set_major_locator(MaxNLocator(integer=True))
        row[0].set_ylabel(f"step of {with_units(name, units)}")
    return figure
