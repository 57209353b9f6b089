"""Each network that a run trains, with its gradient and its optimiser, kept in step across the workers."""

from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import count, cycle, islice
from typing import Any

import torch
import torch.distributed as dist
from jaxtyping import Float
from torch import Tensor

from genicon_models.learning.episodes import Episode, Episodes, PairSource
from genicon_models.learning.feeding import feed
from genicon_models.learning.methods import Player
from genicon_models.learning.plan import Plan
from genicon_models.learning.replay import EpisodeReplays
from genicon_models.learning.soap import Soap
from genicon_models.model import OperatorModel
from genicon_models.precision import full_precision


def worker_count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def own_lanes(plan: Plan) -> range:
    return range(dist.get_rank() if dist.is_initialized() else 0, plan.lanes, worker_count())


class Learner:
    def __init__(self, player: Player, plan: Plan, replayed: bool) -> None:
        self.player, self.method, self.peak_rate = player, player.method, plan.learning_rate
        self.weights = [each for group in player.groups for each in group]
        self.share = len(own_lanes(plan)) / plan.lanes
        # The whole gradient and then the loss, so that workers add up theirs in one message.
        sizes = [each.numel() for each in self.weights]
        self.buffer: Float[Tensor, " entry"] = self.weights[0].new_zeros(sum(sizes) + 1)
        self.gradients = self.buffer[:-1].split([sum(each.numel() for each in group) for group in player.groups])
        for each, part in zip(self.weights, self.buffer[:-1].split(sizes), strict=True):
            each.grad = part.view_as(each)
        self.differentiate: Callable[[Episode], None] = (
            EpisodeReplays(self._differentiate, plan.most_demos) if replayed else self._differentiate
        )

        self.schedules = list(islice(cycle(self.method.schedules), len(player.groups)))
        groups = [
            {"params": group, "weight_decay": plan.weight_decay * (schedule is self.method.schedules[-1])}
            for group, schedule in zip(player.groups, self.schedules, strict=True)
        ]
        build: Any = self.method.optimiser
        options = {**self.method.options, **({"replayed": replayed} if build is Soap else {})}
        if worker_count() > 1:
            from torch.distributed.optim import ZeroRedundancyOptimizer

            # Each matrix is updated by one worker and sent to the others. That divides SOAP's cost among them,
            # and keeps their weights equal even where unlike processors would find unlike eigenvectors.
            build = partial(ZeroRedundancyOptimizer, optimizer_class=build, parameters_as_bucket_view=True)
        self.optimiser = build(groups, lr=plan.learning_rate, betas=self.method.betas, weight_decay=0.0, **options)

    def update(self, episode: Episode, step: int, progress: float) -> Float[Tensor, ""]:
        """Returns the loss of the global batch."""
        self.differentiate(episode)
        if worker_count() > 1:
            dist.all_reduce(self.buffer)
        for group, gradient, schedule in zip(self.optimiser.param_groups, self.gradients, self.schedules, strict=True):
            group["lr"] = self.peak_rate * schedule(step, progress)
            gradient.mul_((self.method.longest_gradient / gradient.norm()).clamp_max_(1))
        self.optimiser.step()
        return self.buffer[-1]

    def state(self) -> dict[str, Any] | None:
        """The optimiser's. All workers call this; only the first gets it."""
        if worker_count() > 1:
            self.optimiser.consolidate_state_dict(to=0)
            if dist.get_rank() != 0:
                return None
        if self.buffer.is_cuda:
            torch.cuda.synchronize()  # it may still be on its way to the host
        return self.optimiser.state_dict()

    def _differentiate(self, episode: Episode) -> None:
        loss = self.player.loss(episode) * self.share
        # An expert may have had no prompt.
        parts = [*torch.autograd.grad(loss, self.weights, materialize_grads=True), loss.detach()]
        torch.cat([part.flatten() for part in parts], out=self.buffer)


class Team:
    """The learners of a plan's objective, in the order of their turns. The model's own is last."""

    def __init__(self, model: OperatorModel, plan: Plan, source: PairSource) -> None:
        self.device, self.lanes = model.device, own_lanes(plan)
        if on_gpu := self.device.type == "cuda":
            torch.cuda.set_device(self.device)
        plan = replace(plan, bfloat16=plan.bfloat16 and model.takes_bfloat16)
        players = import_module(f"genicon_models.objectives.{plan.objective}").players(model.train(), plan)
        self.learners = [Learner(player, plan, plan.graphs and on_gpu and model.replayable) for player in players]
        self.turns: Sequence[Learner] = [each for each in self.learners for _ in range(each.method.updates_per_step)]
        self.episodes = Episodes(
            spec=model.spec,
            spreads=model.spreads,
            source=source,
            seed=plan.seed,
            prompts_per_lane=plan.prompts_per_lane,
            questions=plan.questions,
            samples=players[-1].samples,
            most_demos=plan.most_demos,
        )

    def feed(self, first_step: int) -> Generator[Episode]:
        """Tasks take turns too, so a learner that always had the same batch of a step could miss one."""
        turns = len(self.turns)
        numbers = (step * turns + (step + turn) % turns for step in count(first_step) for turn in range(turns))
        return feed(partial(self.episodes.at, lanes=self.lanes, device=self.device), numbers, self.device)

    @full_precision()
    def take_step(self, episodes: Iterator[Episode], step: int, progress: float) -> float:
        """Returns the loss."""
        try:
            return float([learner.update(next(episodes), step, progress) for learner in self.turns][-1])
        except torch.linalg.LinAlgError:
            # A factorisation meets a NaN before the loss does.
            return float("nan")
