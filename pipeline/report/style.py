"""What all figures share."""

import io
from collections.abc import Callable, Mapping, Sequence
from functools import wraps
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, GREY, INK = "#1f66b0", "#d9730d", "#1c8a54", "#9aa3ad", "#1b2430"
WIDTH_INCHES, LEGEND_COLUMNS = 10, 6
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


def as_svg[**Arguments](draw: Callable[Arguments, Figure]) -> Callable[Arguments, bytes]:
    @wraps(draw)
    def render(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> bytes:
        with matplotlib.rc_context(STYLE):
            draw(*arguments, **keywords).savefig(drawn := io.BytesIO(), format="svg", metadata={"Date": None})
        return drawn.getvalue()

    return render


def panels(rows: int, columns: int, height: float) -> tuple[Figure, np.ndarray]:
    figure = Figure(figsize=(WIDTH_INCHES, rows * height + 0.3), layout="constrained")
    return figure, np.asarray(figure.subplots(rows, columns, squeeze=False))


def shared_legend(figure: Figure, of: Sequence[Axes]) -> None:
    entries = {label: handle for axes in of for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)}
    if entries:
        figure.legend(
            entries.values(), entries.keys(), loc="outside upper center", ncols=LEGEND_COLUMNS, columnspacing=1
        )


def with_units(name: str, units: Mapping[str, str]) -> str:
    return f"{name} ({units[name]})" if name in units else name
