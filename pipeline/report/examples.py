"""Pictures of single answers: curves with their bands, and maps for functions of two coordinates."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float64
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm, Normalize
from matplotlib.figure import Figure

from genicon_models.prompts import Reading
from genicon_models.spec import ModelSpec, Points, Variable
from pipeline.report.style import BLUE, GREEN, GREY, INK, ORANGE, as_svg, panels, shared_legend, with_units
from pipeline.sampling.findings import Example

SAMPLES_DRAWN = 8
DEMOS_DRAWN = 20
MOST_COLUMNS = 4
# The mode is drawn where it lies this many spreads from the mean.
MODE_APART = 0.5
# (variable, title, how to draw it)
Panel = tuple[str, str, Callable[[Axes], None]]


@as_svg
def examples_figure(examples: Sequence[Example], spec: ModelSpec, units: Mapping[str, str]) -> Figure:
    """For each question: its conditions, its answer, and the answer's error where that is known."""
    listed = [_panels_of(example, spec) for example in examples]
    longest = max(map(len, listed))
    columns = longest if longest <= MOST_COLUMNS else 3 if longest in (5, 6, 9) else MOST_COLUMNS
    rows = [own[start : start + columns] for own in listed for start in range(0, len(own), columns)]
    figure, grid = panels(len(rows), columns, 2.5)
    for own, row in zip(rows, grid, strict=True):
        for (name, title, draw), axes in zip(own, row, strict=False):
            *across, upward = [with_units(label, units) for label in (*spec.variables[name].coordinates, name)[:2]]
            axes.set(title=title, xlabel="".join(across), ylabel=upward)
            draw(axes)
            if not across:
                axes.set_xticks([])
        for unused in row[len(own) :]:
            unused.set_visible(False)
    shared_legend(figure, figure.axes)
    return figure


def _panels_of(example: Example, spec: ModelSpec) -> list[Panel]:
    question = example.posed.question
    found: list[Panel] = []
    for name in spec.tasks[question.task].condition:
        if len((variable := spec.variables[name]).axes) < 2:
            found.append((name, f"Given {name}", partial(draw_readings, example, name)))
        else:
            found.append((name, f"Given {name}", partial(_draw_map, variable, *question.given[name], None)))
    for name in example.prediction.at:
        found += (
            _curves(example, name) if len(spec.variables[name].axes) < 2 else _maps(example, name, spec.variables[name])
        )
    return found


def _curves(example: Example, name: str) -> list[Panel]:
    def draw_answer(axes: Axes) -> None:
        draw_readings(example, name, axes)
        draw_distribution(example, name, np.zeros(1), axes)

    less_mean = partial(draw_distribution, example, name, example.prediction[name].mean)
    error: list[Panel] = [(name, f"{name}, less its mean", less_mean)] if example.posed.truth else []
    return [(name, f"Predicted {name}", draw_answer), *error]


def _maps(example: Example, name: str, variable: Variable) -> list[Panel]:
    prediction, truth = example.prediction[name], (example.posed.truth or {}).get(name)
    sampled = len(prediction.samples) > 1
    values = {
        f"Predicted {name}": prediction.mean,
        f"True {name}": truth,
        "One sample": prediction.samples[0] if sampled else None,
    }
    alike = np.concatenate([shown for shown in values.values() if shown is not None])
    scale = Normalize(np.nanmin(alike), np.nanmax(alike))
    maps = {title: (shown, scale) for title, shown in values.items()}
    maps["Predicted spread"] = (prediction.std if sampled else None, Normalize(0))
    maps["Truth less the mean"] = (None if truth is None else truth - prediction.mean, CenteredNorm())
    return [
        (name, title, partial(_draw_map, variable, prediction.at[name], shown, norm))
        for title, (shown, norm) in maps.items()
        if shown is not None
    ]


def _draw_map(
    variable: Variable, points: Points, values: Float64[np.ndarray, " point"], norm: Normalize | None, axes: Axes
) -> None:
    """Filled where the points make up a lattice, and else as dots."""
    style: dict[str, Any] = {
        "norm": norm,
        "cmap": "RdBu_r" if isinstance(norm, CenteredNorm) else "viridis",
        "rasterized": True,
    }
    first, second = (np.unique(positions) for positions in points.T)
    drawn: Any
    if min(len(first), len(second)) > 1 and len(first) * len(second) == len(points):
        gridded = values[np.lexsort(points.T)].reshape(len(second), len(first))
        drawn = axes.pcolormesh(first, second, gridded, shading="nearest", **style)
    else:
        drawn = axes.scatter(points[:, 0], points[:, 1], c=values, s=18, **style)
    axes.set(xlim=variable.axes[0].domain, ylim=variable.axes[1].domain)
    axes.figure.colorbar(drawn, ax=axes)


def _positions(points: Points) -> Float64[np.ndarray, " point"]:
    """Along the one coordinate; 0 for a scalar."""
    return points.sum(axis=1)


def draw_readings(example: Example, name: str, axes: Axes) -> None:
    # A line through noisy points would hide everything else.
    noisy = name in example.prediction.at and example.prediction[name].noise_free is not None

    def plot(reading: Reading, **style: Any) -> None:
        marker = "." if noisy or len(reading.points) <= 30 else ""
        form = marker if noisy else f"{marker}-"
        axes.plot(_positions(reading.points), reading.values, form, markersize=3 if noisy else 5, **style)

    for demo in example.posed.demos[:DEMOS_DRAWN]:
        plot(demo[name], color=GREY, alpha=0.6, linewidth=0.9, label="demos")
    if name in example.posed.question.given:
        plot(example.posed.question.given[name], color=ORANGE, linewidth=1.8, label="question")


def draw_distribution(example: Example, name: str, less: np.ndarray, axes: Axes, colour: str = BLUE) -> None:
    prediction = example.prediction[name]
    points = _positions(prediction.at[name])
    # A single point is drawn as a short level stretch, so that its bands show.
    order = points.argsort() if len(points) > 1 else np.zeros(2, int)
    points = points[order] + (0 if len(points) > 1 else np.array([-0.1, 0.1]))
    if len(prediction.samples) > 1:
        for level, alpha in ((0.9, 0.16), (0.5, 0.26)):
            low, high = (prediction.quantile([0.5 - level / 2, 0.5 + level / 2]) - less)[:, order]
            axes.fill_between(points, low, high, color=colour, alpha=alpha, linewidth=0, label=f"{level:.0%} band")
        edges = (prediction.curve_band(0.9) - less)[:, order]
        axes.plot(points, edges.T, color=colour, linewidth=0.8, dashes=(4, 3), label=["90% of whole curves"] * 2)
        noisy = prediction.noise_free is not None
        drawn = (prediction.smooth[:SAMPLES_DRAWN] - less)[:, order]
        label = "samples, less their noise" if noisy else "samples"
        axes.plot(points, drawn.T, color=colour, alpha=0.45, linewidth=0.5, label=[label] * len(drawn))
    axes.plot(points, (prediction.mean - less)[order], color=colour, linewidth=1.8, label="mean")
    if np.square(prediction.mode - prediction.mean).mean() > MODE_APART**2 * prediction.smooth.var(axis=0).mean() > 0:
        axes.plot(points, (prediction.mode - less)[order], "-.", color=colour, linewidth=1.8, label="mode")
    if example.exact:
        exact = example.exact[name]
        axes.plot(points, (exact.mean - less)[order], color=GREEN, linewidth=1.1, label="exact mean")
        edges = (exact.quantile([0.05, 0.95]) - less)[:, order]
        axes.plot(points, edges.T, ":", color=GREEN, linewidth=1.4, label=["exact 90% band"] * 2)
    if example.posed.truth:
        truth = (example.posed.truth[name] - less)[order]
        form = "." if prediction.noise_free is not None or np.isnan(truth).any() else "--"
        axes.plot(points, truth, form, color=INK, linewidth=1.3, markersize=4, label="truth")
