"""What passes between the driver and the ranks."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from genicon_models.learning.plan import Plan
from pipeline.store.reading import Store
from pipeline.store.views import Views

CLOCK, STATE = "clock.json", "optimiser.pt"
CRITIC_WEIGHTS, CRITIC_STATE = "critic.safetensors", "critic_optimiser.pt"
# Its files, by name.
Checkpoint = dict[str, bytes]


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

    @classmethod
    def of(cls, checkpoint: Checkpoint) -> Self:
        return cls(**json.loads(checkpoint[CLOCK]))
