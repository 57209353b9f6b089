"""Two problems that NumPy alone simulates, and untrained models for them, for machines without the pipeline."""

from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
import torch
from jaxtyping import Float

from genicon_models.components import Components
from genicon_models.learning.episodes import Pairs
from genicon_models.learning.plan import LANES, Plan, preset_for
from genicon_models.model import OperatorModel
from genicon_models.networks.building import untrained_model
from genicon_models.patches import choose_patches
from genicon_models.spec import Architecture, Axis, Network, Task, Variable

PAIRS = 16


@dataclass(frozen=True)
class Problem:
    """It is a `PairSource`. The first variable is the condition, and the second the QoI."""

    axis: Axis
    values: dict[str, Float[np.ndarray, "operator pair point"]]

    def __call__(self, step: int, lane: int, task: str, prompts: int, pairs: int, random: np.random.Generator) -> Pairs:
        rows, first = random.integers([len(next(iter(self.values.values()))), PAIRS], size=(prompts, 1, 2)).T
        return {name: each[rows.T, (first.T + np.arange(pairs)) % PAIRS] for name, each in self.values.items()}

    def untrained(self, network: Network, on_gpus: bool, **changes: Any) -> tuple[OperatorModel, Plan]:
        """With the defaults of `train`, but for `changes` to the preset."""
        variables = dict.fromkeys(self.values, Variable(axes=(self.axis,)))
        components = {
            name: Components.of(variables[name], torch.from_numpy(each.reshape(-1, each.shape[-1])[:8192]))
            for name, each in self.values.items()
        }
        patches, _ = choose_patches(components.values(), None if network in ("compact", "ring") else 1)
        preset, (condition, qoi) = replace(preset_for(network, patches, on_gpus), **changes), self.values
        task = Task(condition=(condition,), qoi=(qoi,), same_mean={qoi: condition} if self.axis.period else {})
        shape = Architecture(
            generative=True, width=preset.width, depth=preset.depth, patches=patches, max_demos=5, network=network
        )
        plan = Plan(
            architecture=shape,
            lanes=LANES,
            prompts_per_lane=preset.batch // LANES,
            questions=2 if network == "ring" else 4,
            minutes=preset.minutes,
            steps=None,
            learning_rate=preset.learning_rate,
            bfloat16=on_gpus,
            seed=0,
        )
        return untrained_model(variables, {"forward": task}, shape, components, plan.seed), plan


def _draws(gaps: Float[np.ndarray, "point point"], operators: int, random: np.random.Generator) -> np.ndarray:
    """Of a Gaussian process, given the distances between its points over its length."""
    return random.multivariate_normal(np.zeros(len(gaps)), np.exp(-(gaps**2) / 2), (operators, PAIRS), method="eigh")


@cache
def poisson(seed: int = 0, offset: float = 0.1) -> Problem:
    """As `poisson_noisy`, whose curves are each off by a normal `offset`."""
    x, random = np.linspace(0, 1, 101), np.random.default_rng(seed)
    k = np.logaddexp(0, _draws(2 * (x[:, None] - x), 4096, random))
    left, right = random.uniform(-1, 1, (2, len(k), 1, 1))
    green = np.minimum.outer(x, x) * (1 - np.maximum.outer(x, x)) * x[1]
    u = k @ green + left + (right - left) * x + offset * random.standard_normal((len(k), PAIRS, 1))
    return Problem(Axis(name="x", grid=tuple(x)), {"k": k.astype(np.float32), "u": u.astype(np.float32)})


@cache
def shocks() -> Problem:
    """As one step of `conservation_laws`, by a first-order scheme."""
    x, random = np.arange(100) / 100, np.random.default_rng(0)
    u = start = _draws(2 * np.sin(np.pi * (x[:, None] - x)), 256, random).clip(-3, 3).astype(np.float32)
    a, b, c = random.uniform(-1, 1, (3, len(u), 1, 1)).astype(np.float32)
    for _ in range(400):
        flux, speed = ((a * u + b) * u + c) * u, np.abs((3 * a * u + 2 * b) * u + c)
        face = flux + np.roll(flux, -1, -1) - np.maximum(speed, np.roll(speed, -1, -1)) * (np.roll(u, -1, -1) - u)
        u = u - 0.0125 * (face - np.roll(face, 1, -1))
    return Problem(Axis(name="x", grid=tuple(x), period=1.0), {"u": start, "u_next": u})
