"""What the page is made of. Everything comes in three columns: the paper, ours, exact."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Row:
    """`form` is a format for the numbers. `target` is the range in which ours is meant to lie."""

    label: str
    paper: float | str | None
    ours: float
    exact: float | None
    form: str
    target: tuple[float | None, float] | None = None

    @property
    def met(self) -> bool | None:
        return self.target and bool((self.target[0] or -float("inf")) <= self.ours <= self.target[1])


@dataclass(frozen=True)
class Picture:
    """The paper's figure is told in words. The image has our panel and the exact one, side by side."""

    label: str
    paper: str
    svg: bytes


@dataclass(frozen=True)
class Study:
    title: str
    method: str
    rows: Sequence[Row]
    pictures: Sequence[Picture] = ()


def within(share: float, of: float) -> tuple[float, float]:
    return (1 - share) * of, (1 + share) * of


def crps_rows(prefix: str, figures: Mapping[str, Any], target: tuple[None, float] | None) -> list[Row]:
    return [
        Row(f"{prefix}CRPS ratio", None, figures["fair_crps_ratio"], 1, ".4f", target),
        Row(f"{prefix}CRPS ratio of the samples as they are", None, figures["crps_ratio"], 1, ".4f"),
    ]
