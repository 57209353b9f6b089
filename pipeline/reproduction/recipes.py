"""How each shipped model is trained."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from pipeline.config.experiment import Experiment
from pipeline.config.loading import load_experiment

# The ends of the names of the models for Table 2.
NOISES = {"": 0.1, "_050": 0.05, "_025": 0.025}
# 100 of these operators are for training, which makes the paper's 1,000 pairs.
PAPERS_DATA: dict[str, Any] = {"simulate.operators": 111, "simulate.pairs": 10, "train.weight_decay": 1.0}
# With noise in the answers, a network would learn some of it by heart from fewer.
MUCH_DATA: dict[str, Any] = {"simulate.operators": 150_000}


@dataclass(frozen=True)
class Recipe:
    conf: str
    steps: int
    task: str | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)
    calibrated: bool = False  # whether its bands are then set on validation operators

    @property
    def experiment(self) -> Experiment:
        return load_experiment(self.conf, {**self.changes, "train.steps": self.steps})


def _table_2(ending: str, steps: int, data: Mapping[str, Any]) -> dict[str, Recipe]:
    names = {f"poisson_noisy{noise}{ending}": sigma for noise, sigma in NOISES.items()}
    return {
        name: Recipe("poisson_noisy", steps, changes={"name": name, "constants.sigma": sigma, **data})
        for name, sigma in names.items()
    }


RECIPES = {
    "ode_forward": Recipe("ode", 24_000, "forward"),
    "ode_inverse": Recipe("ode", 40_000, "inverse"),
    "ode_nonidentifiable_forward": Recipe("ode_nonidentifiable", 6000, "forward"),
    "ode_nonidentifiable_inverse": Recipe("ode_nonidentifiable", 40_000, "inverse"),
    "reaction_diffusion": Recipe("reaction_diffusion", 12_000, changes=MUCH_DATA),
    **_table_2("", 6000, MUCH_DATA),
    **_table_2("_small", 700, PAPERS_DATA),
    "poisson_noisy_icon": Recipe("poisson_noisy", 2500, changes=MUCH_DATA | {"train.model": "icon"}),
    "poisson_noisy_kl": Recipe(
        "poisson_noisy", 2000, changes=MUCH_DATA | {"train": {"objective": "kl", "depth": 2, "batch": 64}}
    ),
    "poisson_random_boundary": Recipe("poisson_random_boundary", 9000, changes={"simulate.operators": 100_000}),
    "poisson_two_peaks": Recipe("poisson_two_peaks", 4000),
    "thermal": Recipe("thermal", 14_000),
    "pharmacokinetics": Recipe("pharmacokinetics", 10_000),
    "conservation_laws": Recipe(
        "conservation_laws", 12_000, changes={"simulate": {"operators": 16_000, "pairs": 8}}, calibrated=True
    ),
    "conservation_any_flux": Recipe("conservation_any_flux", 4000),
    "multi_operator": Recipe("multi_operator", 3500),
}
