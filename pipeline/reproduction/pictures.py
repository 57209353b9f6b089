"""Two panels on one scale: ours, and the exact one."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from genicon_models.prediction import Prediction
from pipeline.report.examples import draw_distribution, draw_readings
from pipeline.report.style import BLUE, GREEN, INK, ORANGE, as_svg, shared_legend
from pipeline.sampling.findings import Example
from pipeline.tables.prompts import Posed

Curves = Mapping[str, Sequence[float]]


def _side_by_side() -> tuple[Figure, Sequence[Axes]]:
    figure = Figure(figsize=(7.4, 2.9), layout="constrained")
    return figure, list(np.asarray(figure.subplots(1, 2, sharex=True, sharey=True)))


@as_svg
def answers_picture(posed: Posed, ours: Prediction, exact: Prediction, coordinate: str) -> Figure:
    figure, pair = _side_by_side()
    for axes, prediction, colour in zip(pair, (ours, exact), (BLUE, GREEN), strict=True):
        example = Example(posed, prediction)
        draw_readings(example, "u", axes)
        draw_distribution(example, "u", np.zeros(1), axes, colour)
        axes.set(xlabel=coordinate, ylabel="u" * (axes is pair[0]))
    shared_legend(figure, pair[:1])
    return figure


@as_svg
def curves_picture(label: str, counts: Sequence[int], ours: Curves, exact: Curves) -> Figure:
    """Errors or spreads against a count. A curve of zeros, which the scale cannot show, is put in words."""
    figure, pair = _side_by_side()
    for axes, curves in zip(pair, (ours, exact), strict=True):
        zero = [name for name, values in curves.items() if max(values) < 1e-7]
        for (name, values), colour in zip(curves.items(), (INK, BLUE, ORANGE, GREEN), strict=False):
            if name not in zero:
                axes.plot(counts, values, "o-", color=colour, markersize=4, label=name)
        axes.text(0.5, 0.3, "\n".join(f"{name}: 0" for name in zero), ha="center", transform=axes.transAxes)
        axes.set(xlabel=label, yscale="log", xticks=counts)
        # The default labels are mathematical text, which the style turns off.
        axes.yaxis.set_major_formatter("{x:g}")
        narrow = np.ptp(np.log10(axes.get_ylim())) < 1
        axes.yaxis.set_minor_formatter("{x:g}" if narrow else "")
    shared_legend(figure, pair[:1])
    return figure
