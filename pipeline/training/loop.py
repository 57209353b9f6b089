"""What each rank does. It needs a torch process group, and nothing of Ray."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import torch
import torch.distributed as dist
from jaxtyping import Float64

from genicon_models.episodes import Episodes
from genicon_models.folder import pack_model, unpack_model
from pipeline.runtime.errors import DivergedError
from pipeline.runtime.memory import reuse_freed_memory
from pipeline.store.streaming import ShardStream
from pipeline.training.job import CLOCK, Checkpoint, Job, Tick
from pipeline.training.learners import learners_of

TICK_SECONDS = 2
# Between these, checkpoints come so often that a fault costs at most a fifth of the work so far.
CHECKPOINT_SECONDS = (5, 60)
# A step counts for at most this many seconds and this many usual steps, so that an outage does not use up --minutes.
STALL_SECONDS, STALL_STEPS = 2, 10


@dataclass
class Rank:
    """One worker's copy of the model, and its place in the run."""

    job: Job
    device: torch.device
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        plan, rank, world = self.job.plan, dist.get_rank(), dist.get_world_size()
        model, _ = unpack_model(self.checkpoint or self.job.untrained)
        self.model = model.to(self.device)
        self.learners = learners_of(self.model, plan)
        self.tick = Tick(step=0, seconds=0.0, loss=math.nan)
        if self.checkpoint:
            for learner in self.learners:
                learner.load(self.checkpoint, self.device)
            self.tick = Tick.of(self.checkpoint)
        self.lanes: Sequence[int] = range(rank, plan.lanes, world)
        stream = ShardStream(
            self.job.stores, self.job.views, lanes=plan.lanes, prompts_per_lane=plan.prompts_per_lane, seed=plan.seed
        )
        self.episodes = Episodes(
            spec=self.model.spec,
            spreads=self.model.spreads,
            source=stream,
            seed=plan.seed,
            prompts_per_lane=plan.prompts_per_lane,
            questions=plan.questions,
            samples=plan.samples,
            most_demos=plan.most_demos,
        )

    def train(self, on_tick: Callable[[Tick], None], on_checkpoint: Callable[[], None]) -> None:
        """Spend the budget. All ranks call `on_checkpoint` together, and a last time at the end."""
        reuse_freed_memory()
        plan, world = self.job.plan, dist.get_world_size()
        step, seconds = self.tick.step, self.tick.seconds
        for learner in self.learners:
            learner.settle(self.episodes.at(0, self.lanes).to(self.device))
        began, saved, losses = time.monotonic(), seconds, []
        while (progress := plan.progress(step, seconds)) < 1:
            loss = self._take_step(step, progress)
            took, began = (now := time.monotonic()) - began, now
            # Only rank 0's clock counts: ranks that each read their own would stop at different steps, and hang.
            clock = seconds + min(took, STALL_SECONDS + STALL_STEPS * seconds / max(step, 1))
            shared = torch.stack([loss / world, loss.new_tensor(clock if dist.get_rank() == 0 else 0.0)])
            dist.all_reduce(shared)
            mean_loss, seconds = shared.tolist()
            step += 1
            losses.append(mean_loss)
            _require(math.isfinite(mean_loss), step)
            finished = plan.progress(step, seconds) >= 1
            if finished or seconds - self.tick.seconds >= TICK_SECONDS:
                self.tick, losses = Tick(step=step, seconds=seconds, loss=sum(losses) / len(losses)), []
                on_tick(self.tick)
                if finished or seconds - saved >= np.clip(saved / 4, *CHECKPOINT_SECONDS):
                    saved = seconds
                    _require(all(weights.isfinite().all() for weights in self.model.parameters()), step)
                    on_checkpoint()

    def save(self) -> Checkpoint:
        """All ranks call this; only rank 0 gets the files."""
        states = {name: content for learner in self.learners for name, content in learner.save().items()}
        return states and states | pack_model(self.model, {}) | {CLOCK: json.dumps(asdict(self.tick)).encode()}

    def _take_step(self, step: int, progress: float) -> Float64[torch.Tensor, ""]:
        turns = [learner for learner in self.learners for _ in range(learner.updates_per_step)]
        weight = len(self.lanes) * dist.get_world_size() / self.job.plan.lanes
        for turn, learner in enumerate(turns):
            # Tasks take turns too, so a learner that always had the same batch of a step could miss one.
            episode = self.episodes.at(step * len(turns) + (step + turn) % len(turns), self.lanes).to(self.device)
            try:
                loss = learner.update(episode, step, progress, weight)
            except torch.linalg.LinAlgError:
                # A factorisation meets the NaN before the loss does.
                _require(False, step + 1)
        return loss.double()


def _require(finite: bool, step: int) -> None:
    if not finite:
        raise DivergedError(f"Training diverged at step {step:,}, and nothing was registered.")
