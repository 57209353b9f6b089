"""All that decides a training's weights, and the usual sizes for each network and device."""

from dataclasses import MISSING, dataclass, fields
from typing import Any

from genicon_models.spec import Architecture

# Up to this many workers share one and the same global batch.
LANES = 8
LIPSCHITZ = 10.0
# A training is brief up to this long, or this many steps of the usual size.
BRIEF_MINUTES, BRIEF_STEPS = 1, 1000


@dataclass(frozen=True, kw_only=True)
class Preset:
    width: int
    depth: int
    batch: int
    learning_rate: float
    minutes: int


# By the kind of network, on CPUs and on GPUs.
PRESETS = {
    ("compact", False): Preset(width=64, depth=3, batch=128, learning_rate=5e-3, minutes=3),
    ("compact", True): Preset(width=256, depth=6, batch=4096, learning_rate=2e-3, minutes=5),
    ("patches", False): Preset(width=64, depth=4, batch=32, learning_rate=5e-3, minutes=10),
    ("patches", True): Preset(width=256, depth=8, batch=512, learning_rate=2e-3, minutes=20),
    ("least_squares", False): Preset(width=32, depth=1, batch=128, learning_rate=1.5e-2, minutes=5),
    ("least_squares", True): Preset(width=64, depth=1, batch=2048, learning_rate=1e-2, minutes=5),
    ("ring", False): Preset(width=32, depth=4, batch=8, learning_rate=4e-3, minutes=10),
    ("ring", True): Preset(width=96, depth=6, batch=256, learning_rate=3e-3, minutes=10),
    ("points", False): Preset(width=32, depth=2, batch=8, learning_rate=1e-3, minutes=60),
    ("points", True): Preset(width=128, depth=6, batch=64, learning_rate=1e-4, minutes=600),
}


def preset_for(network: str, patches: int, on_gpus: bool) -> Preset:
    kind = "points" if network.endswith("decoder") else "patches" if network == "compact" and patches > 1 else network
    return PRESETS[kind, on_gpus]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Everything that decides the weights. The number of workers does not."""

    architecture: Architecture
    lanes: int
    prompts_per_lane: int
    questions: int
    minutes: int | float | None
    steps: int | None
    learning_rate: float
    bfloat16: bool
    seed: int
    objective: str = "score"
    lipschitz: float | None = None  # of a critic
    weight_decay: float = 0.0
    graphs: bool = False
    fewer_demos: int | None = None  # than a fine-tuned model takes

    @property
    def most_demos(self) -> int:
        return self.architecture.max_demos if self.fewer_demos is None else self.fewer_demos

    def settings(self) -> dict[str, Any]:
        """Without the fields that are at their defaults, so that a new one changes the hash of no earlier run."""
        settings = _unless_default(self) | {"architecture": _unless_default(self.architecture)}
        # For the same reason: a Lipschitz constant implies its objective.
        return {name: value for name, value in settings.items() if (name, value) != ("objective", "kl")}

    @property
    def batch(self) -> int:
        return self.lanes * self.prompts_per_lane

    def is_brief(self, on_gpus: bool) -> bool:
        """By the plan and not by a clock, so that a training is repeatable."""
        if not self.steps:
            return (self.minutes or 0) <= BRIEF_MINUTES
        shape = self.architecture
        usual = preset_for(shape.network, shape.patches, on_gpus)
        size = self.batch * shape.width**2 * shape.depth / (usual.batch * usual.width**2 * usual.depth)
        return (
            self.steps * max(1, size) * (1 + 5 * bool(self.lipschitz)) * (1 + 20 * shape.token_per_point) <= BRIEF_STEPS
        )

    def progress(self, step: int, seconds: float) -> float:
        return step / self.steps if self.steps else seconds / (60 * (self.minutes or 0))


def _unless_default(settings: Plan | Architecture) -> dict[str, Any]:
    defaults = {
        each.name: each.default if each.default_factory is MISSING else each.default_factory()
        for each in fields(settings)
    }
    return {name: value for name, value in vars(settings).items() if value != defaults[name]}
