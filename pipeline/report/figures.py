"""The report's figures, as SVG."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any, ParamSpec

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from genicon_models.prompts import Reading
from genicon_models.spec import ModelSpec
from pipeline.sampling.findings import Example

BLUE, ORANGE, GREY, INK = "#1f66b0", "#d9730d", "#9aa3ad", "#1b2430"
WIDTH_INCHES = 10
SAMPLES_DRAWN = 8
DEMOS_DRAWN = 20
STYLE: dict[Any, Any] = {
    "font.size": 9.5,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "legend.frameon": False,
    "text.parse_math": False,  # users' names stay text, dollar signs and all
    "svg.hashsalt": "genicon",
}
Arguments = ParamSpec("Arguments")


def _as_svg(draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @wraps(draw)
    def render(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> bytes:
        with matplotlib.rc_context(STYLE):
            draw(*arguments, **keywords).savefig(drawn := io.BytesIO(), format="svg", metadata={"Date": None})
        return drawn.getvalue()

    return render


def _panels(rows: int, columns: int, height: float) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(WIDTH_INCHES, rows * height + 0.3), layout="constrained")
    return figure, np.asarray(figure.subplots(rows, columns, squeeze=False))


def with_units(name: str, units: Mapping[str, str]) -> str:
    return f"{name} ({units[name]})" if name in units else name


@_as_svg
def examples_figure(examples: Sequence[Example], spec: ModelSpec, units: Mapping[str, str]) -> Figure:
    """A row for each question: its conditions, its answer, and the answer's error where that is known."""
    rows = []
    for example in examples:
        task, truth = spec.tasks[example.posed.question.task], example.posed.truth
        asked = list(example.prediction.points)
        kinds = [(_draw_condition, task.condition), (_draw_answer, asked), (_draw_error, asked if truth else [])]
        rows.append([(draw, name) for draw, names in kinds for name in names])
    figure, grid = _panels(len(rows), max(map(len, rows)), 2.5)
    for example, panels, row in zip(examples, rows, grid, strict=True):
        for (draw, name), axes in zip(panels, row, strict=False):
            coordinate = spec.variables[name].coordinate
            axes.set(xlabel=with_units(coordinate or "", units), ylabel=with_units(name, units))
            draw(axes, example, name)
            if coordinate is None:
                axes.set_xticks([])
        for unused in row[len(panels) :]:
            unused.set_visible(False)
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside upper center", ncols=len(entries))
    return figure


def _plot(axes: Axes, reading: Reading, **style: Any) -> None:
    axes.plot(*reading, marker="." if len(reading.points) <= 30 else "", markersize=5, **style)


def _draw_demos(axes: Axes, example: Example, name: str) -> None:
    for demo in example.posed.demos[:DEMOS_DRAWN]:
        _plot(axes, demo[name], color=GREY, alpha=0.6, linewidth=0.9, label="demos")
    if name in example.posed.question.given:
        _plot(axes, example.posed.question.given[name], color=ORANGE, linewidth=1.8, label="question")


def _draw_condition(axes: Axes, example: Example, name: str) -> None:
    axes.set_title(f"Given {name}")
    _draw_demos(axes, example, name)


def _draw_answer(axes: Axes, example: Example, name: str) -> None:
    axes.set_title(f"Predicted {name}")
    _draw_demos(axes, example, name)
    _draw_distribution(axes, example, name, np.zeros(1))


def _draw_error(axes: Axes, example: Example, name: str) -> None:
    axes.set_title("The same, less the predicted mean")
    _draw_distribution(axes, example, name, example.prediction[name].mean)


def _draw_distribution(axes: Axes, example: Example, name: str, less: np.ndarray) -> None:
    prediction = example.prediction[name]
    order = prediction.points[name].argsort()
    # A single point is drawn as a short level stretch, so that its bands show.
    points, order = (
        (prediction.points[name][order], order)
        if len(order) > 1
        else (prediction.points[name] + [-0.1, 0.1], order[[0, 0]])
    )
    if len(prediction.samples) > 1:
        for level, alpha in ((0.9, 0.16), (0.5, 0.26)):
            low, high = (prediction.quantile([0.5 - level / 2, 0.5 + level / 2]) - less)[:, order]
            axes.fill_between(points, low, high, color=BLUE, alpha=alpha, linewidth=0, label=f"{level:.0%} band")
        drawn = (prediction.samples[:SAMPLES_DRAWN] - less)[:, order]
        axes.plot(points, drawn.T, color=BLUE, alpha=0.45, linewidth=0.5, label=["samples"] * len(drawn))
    axes.plot(points, (prediction.mean - less)[order], color=BLUE, linewidth=1.8, label="mean")
    if example.posed.truth:
        axes.plot(points, (example.posed.truth[name] - less)[order], "--", color=INK, linewidth=1.3, label="truth")


@_as_svg
def demos_figure(by_demos: Mapping[int, Mapping[str, Any]], label: str) -> Figure:
    figure, ((errors, scores),) = _panels(1, 2, 2.8)

    def line(axes: Axes, key: str, **style: Any) -> None:
        if None not in (values := [figures[key] for figures in by_demos.values()]):
            axes.plot(list(by_demos), values, marker="o", **style)

    line(errors, "rmse", color=INK, label="error of the mean (RMS)")
    line(errors, "spread", color=BLUE, linestyle="--", label="predicted spread")
    line(scores, "crps", color=BLUE)
    errors.legend()
    for axes, title in ((errors, "Error and spread"), (scores, "CRPS")):
        axes.set(title=title, xlabel="demos", ylabel=label, ylim=(0, None))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


@_as_svg
def calibration_figure(figures: Mapping[str, Any]) -> Figure:
    figure, ((coverage, ranks),) = _panels(1, 2, 2.8)
    coverage.plot([0, 1], [0, 1], "--", color=GREY, label="ideal")
    coverage.plot(
        list(map(float, figures["coverage"])), list(figures["coverage"].values()), "o-", color=BLUE, label="measured"
    )
    coverage.set(title="Coverage", xlabel="stated level of the band", ylabel="truths inside it")
    coverage.legend()
    shares = figures["rank_histogram"]
    ranks.bar(np.arange(len(shares)) / len(shares), shares, 0.94 / len(shares), align="edge", color=BLUE, alpha=0.75)
    ranks.axhline(1 / len(shares), linestyle="--", color=INK, linewidth=1)
    ranks.set(title="Rank histogram", xlabel="samples below the truth", ylabel="share of points")
    for axis in (coverage.xaxis, coverage.yaxis, ranks.xaxis, ranks.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure
