"""What passes between the driver and the ranks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pipeline.store.reading import Store
from pipeline.store.views import Views
from pipeline.training.plan import Plan

CLOCK = "clock.json"


@dataclass(frozen=True, kw_only=True)
class Job:
    plan: Plan
    stores: Sequence[Store]
    views: Sequence[Views]
    untrained: Mapping[str, bytes]


@dataclass(frozen=True, kw_only=True)
class Tick:
    """How far training has come, and its mean loss since the last tick."""

    step: int
    seconds: float
    loss: float
