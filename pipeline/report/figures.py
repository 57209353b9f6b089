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
