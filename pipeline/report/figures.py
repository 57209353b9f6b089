"""The report's figures of accuracy and calibration."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from pipeline.report.style import BLUE, GREY, INK, ORANGE, as_svg, panels


@as_svg
def demos_figure(by_demos: Mapping[int, Mapping[str, Any]], label: str) -> Figure:
    figure, ((errors, scores),) = panels(1, 2, 2.8)
    _draw_error_and_spread(errors, by_demos, "demos", label)
    _draw_scores(scores, by_demos, "crps", color=BLUE)
    scores.set(title="CRPS", xlabel="demos", ylabel=label, ylim=(0, None))
    return figure


@as_svg
def steps_figure(by_step: Mapping[int, Mapping[str, Any]], label: str) -> Figure:
    figure, ((errors, coverage),) = panels(1, 2, 2.8)
    _draw_error_and_spread(errors, by_step, "step", label)
    coverage.axhline(0.9, linestyle="--", color=GREY)
    _draw_scores(coverage, by_step, "coverage_90", color=BLUE)
    coverage.set(title="Truths inside the 90% band", xlabel="step", ylim=(0, 1))
    coverage.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure


def _draw_error_and_spread(axes: Axes, rows: Mapping[int, Mapping[str, Any]], across: str, label: str) -> None:
    _draw_scores(axes, rows, "rmse", color=INK, label="error of the mean (RMS)")
    _draw_scores(axes, rows, "spread", color=BLUE, linestyle="--", label="predicted spread")
    axes.set(title="Error and spread", xlabel=across, ylabel=label, ylim=(0, None))
    if axes.lines:
        axes.legend()


def _draw_scores(axes: Axes, rows: Mapping[int, Mapping[str, Any]], key: str, **style: Any) -> None:
    if not np.isnan(values := np.array([figures[key] for figures in rows.values()], float)).all():
        axes.plot(list(rows), values, marker="o", **style)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))


@as_svg
def calibration_figure(figures: Mapping[str, Any]) -> Figure:
    figure, ((coverage, ranks, spreads),) = panels(1, 3, 2.8)
    coverage.plot([0, 1], [0, 1], "--", color=GREY, label="ideal")
    for key, colour, label in (("coverage", BLUE, "point by point"), ("curve_coverage", ORANGE, "whole curves")):
        coverage.plot(list(map(float, figures[key])), list(figures[key].values()), "o-", color=colour, label=label)
    coverage.set(title="Coverage", xlabel="stated level of the band", ylabel="truths inside it")
    coverage.legend()
    shares = figures["rank_histogram"]
    ranks.bar(np.arange(len(shares)) / len(shares), shares, 0.94 / len(shares), align="edge", color=BLUE, alpha=0.75)
    ranks.axhline(1 / len(shares), linestyle="--", color=INK, linewidth=1)
    ranks.set(title="Rank histogram", xlabel="samples below the truth", ylabel="share of points")
    spread, error = ([row[key] for row in figures["spread_against_error"]] for key in ("spread", "rmse"))
    spreads.axline((0, 0), (1, 1), linestyle="--", color=GREY, transform=spreads.transAxes)
    spreads.plot(spread, error, "o-", color=BLUE)
    reach = (0, 1.1 * max([*spread, *error, 1e-30]))
    spreads.set(title="Spread against error", xlabel="predicted spread", ylabel="RMS error", xlim=reach, ylim=reach)
    for axis in (coverage.xaxis, coverage.yaxis, ranks.xaxis, ranks.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return figure
