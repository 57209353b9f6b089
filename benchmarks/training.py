"""The bare step on one core: prompts a second, over the paper's network's, and its share of the matrix-multiply rate.

The paper's network has Table 3's size, the same objective, and one question a prompt where ours have two or four. On
Poisson's equation it also has the paper's 25 points, where ours have 101.
"""

from typing import Any

import torch

from benchmarks.inputs import stores_of
from benchmarks.jobs import job_of
from benchmarks.steps import matmul_rate, operations_a_step, ready_made, seconds_a_step
from benchmarks.timing import show
from pipeline.config.experiment import Training
from pipeline.runtime.memory import reuse_freed_memory
from pipeline.training.loop import Rank

CPU = torch.device("cpu")
OBJECTIVES: dict[str, dict[str, Any]] = {"score": {}, "squared error": {"model": "icon"}, "kl": {"objective": "kl"}}
PAPER = {"width": 128, "depth": 6, "batch": 1, "questions": 1}
POISSON = [
    ("poisson_paper", PAPER | {"network": "decoder"}),
    ("poisson_paper", PAPER | {"network": "encoder_decoder"}),
    ("poisson_noisy", {"network": "least_squares"}),
    ("poisson_noisy", {"network": "compact"}),
]
SHOCKS = [
    ("conservation_laws", PAPER | {"network": "decoder"}),
    ("conservation_laws", {"network": "ring", "questions": 2}),
    ("conservation_laws", {"network": "compact"}),
]
EXPERTS = ("multi_operator", {"network": "least_squares", "depth": 2})
# In each the paper's network comes first. On 100 cells it would take many minutes under kl.
GROUPS = [
    ("score", [*POISSON, EXPERTS]),
    ("squared error", POISSON),
    ("kl", POISSON),
    ("score", SHOCKS),
    ("squared error", SHOCKS),
]
EPISODES = 6


def measure(config: str, settings: dict[str, Any]) -> tuple[float, float]:
    rank = Rank(job_of(stores_of(config), Training(**settings)), CPU)
    team = rank.team
    ready = ready_made(team, EPISODES // len(team.turns))
    operations, seconds = operations_a_step(team, ready), seconds_a_step(team, 2, ready)
    return rank.job.plan.batch * len(team.turns) / seconds, operations / seconds / matmul_rate(CPU)


def main() -> None:
    torch.set_num_threads(1)
    reuse_freed_memory()
    print(f"Matrix products in float32: {matmul_rate(CPU) / 1e9:.0f} GFLOP/s.")
    for objective, cases in GROUPS:
        paper = 0.0
        for config, settings in cases:
            rate, share = measure(config, settings | OBJECTIVES[objective])
            paper = paper or rate
            show(objective, f"`{config}`", settings["network"], f"{rate:,.1f}", f"{rate / paper:,.1f}", f"{share:.0%}")
