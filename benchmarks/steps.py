"""Timing training steps, and the machine's limit to hold them against. It needs only what `genicon_models` does."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import count, cycle, islice

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from genicon_models.learning.episodes import Episode
from genicon_models.learning.learners import Team


def mean_seconds(work: Callable[[], object], seconds: float) -> float:
    """Over as many calls as fit, and at least one."""
    started, calls = time.perf_counter(), 0
    while (took := time.perf_counter() - started) < seconds or not calls:
        work()
        calls += 1
    return took / calls


def matmul_rate(device: torch.device, dtype: torch.dtype = torch.float32) -> float:
    """Operations a second: the best of three rounds on large square matrices."""
    side = 1024 if device.type == "cpu" else 8192
    matrix = torch.randn(side, side, device=device, dtype=dtype)
    return (
        8
        * side**3
        / min(mean_seconds(lambda: [matrix @ matrix for _ in range(4)][-1][0, 0].item(), 0.3) for _ in "abc")
    )


def ready_made(team: Team, steps: int) -> list[Episode]:
    with closing(team.feed(0)) as episodes:
        return list(islice(episodes, steps * len(team.turns)))


def seconds_a_step(team: Team, seconds: float, ready: list[Episode] | None = None) -> float:
    """Passes and optimiser, in whole rounds of the `ready` episodes, or else on batches made as in training."""
    steps, numbers = len(ready) // len(team.turns) if ready else 20, count()

    def take(episodes: Iterator[Episode]) -> None:
        for _ in range(steps):
            team.take_step(episodes, next(numbers), progress=0.5)

    with closing(team.feed(0)) as fed:
        episodes = cycle(ready) if ready else fed
        return mean_seconds(lambda: take(episodes), seconds) / steps


def operations_a_step(team: Team, ready: list[Episode]) -> float:
    """Of the matrix products in both passes. Those of the optimiser are not counted."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        for learner, episode in zip(cycle(team.turns), ready):
            torch.autograd.grad(learner.player.loss(episode), learner.weights, allow_unused=True)
    return counter.get_total_flops() * len(team.turns) / len(ready)
