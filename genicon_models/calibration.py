"""What is measured on held-out operators once a model is trained, and saved with it."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Calibration:
    # By task and by sign of trouble: the most that prompts like the training data show.
    limits: dict[str, dict[str, float]] = field(default_factory=dict)
    # By task, by variable and by number of demos: the conformal factor on each sample's distance from the mean.
    widening: dict[str, dict[str, list[float]]] = field(default_factory=dict)

    def widening_of(self, task: str, name: str, demos: int) -> float:
        factors = self.widening.get(task, {}).get(name, [1.0])
        return factors[min(demos, len(factors) - 1)]
