"""What each rank does. It needs a torch process group, and nothing of Ray."""

import json
import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count

import numpy as np
import torch
import torch.distributed as dist

from genicon_models.episodes import Episode, Episodes
from genicon_models.folder import pack_model, unpack_model
from pipeline.runtime.errors import DivergedError
from pipeline.runtime.memory import reuse_freed_memory
from pipeline.store.streaming import ShardStream
from pipeline.training.feeding import feed
from pipeline.training.job import CLOCK, Checkpoint, Job, Tick
from pipeline.training.learners import learners_of, own_lanes

TICK_SECONDS = 2
# Between these, checkpoints come so often that a fault costs at most a fifth of the work so far.
CHECKPOINT_SECONDS = (5, 60)
# A step counts for at most this many seconds and this many usual steps, so that an outage does not use up --minutes.
STALL_SECONDS, STALL_STEPS = 2, 10
# A GPU goes through shards so fast that it is worth keeping about 2 GB of them, and reading several at once.
GPU_SHARDS, GPU_READERS = 128, 4


@dataclass
class Rank:
    """One worker's copy of the model, and its place in the run."""

    job: Job
    device: torch.device
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        plan, on_gpu = self.job.plan, self.device.type == "cuda"
        if on_gpu:
            torch.cuda.set_device(self.device)
        model, _ = unpack_model(self.checkpoint or self.job.untrained)
        self.model = model.to(self.device)
        self.learners = learners_of(self.model, plan)
        self.turns = [learner for learner in self.learners for _ in range(learner.updates_per_step)]
        self.tick = Tick(step=0, seconds=0.0, loss=math.nan)
        if self.checkpoint:
            for learner in self.learners:
                learner.load(self.checkpoint, self.device)
            self.tick = Tick.of(self.checkpoint)
        self.lanes = own_lanes(plan)
        stream = ShardStream(
            self.job.stores,
            self.job.views,
            lanes=plan.lanes,
            prompts_per_lane=plan.prompts_per_lane,
            seed=plan.seed,
            kept=GPU_SHARDS if on_gpu else 2 * len(self.lanes),
            readers=GPU_READERS if on_gpu else 1,
        )
        self.episodes = Episodes(
            spec=self.model.spec,
            spreads=self.model.spreads,
            source=stream,
            seed=plan.seed,
            prompts_per_lane=plan.prompts_per_lane,
            questions=plan.questions,
            samples=plan.samples,
        )

    def train(self, on_tick: Callable[[Tick], None], on_checkpoint: Callable[[], None]) -> None:
        """Spend the budget. All ranks call `on_checkpoint` together, and a last time at the end."""
        reuse_freed_memory()
        make, numbers = partial(self.episodes.at, lanes=self.lanes), self._episode_numbers(self.tick.step)
        with closing(feed(make, numbers, self.device)) as episodes:
            self._spend_budget(episodes, on_tick, on_checkpoint)

    def _spend_budget(
        self, episodes: Iterator[Episode], on_tick: Callable[[Tick], None], on_checkpoint: Callable[[], None]
    ) -> None:
        plan, step, seconds = self.job.plan, self.tick.step, self.tick.seconds
        began, saved, losses = time.monotonic(), seconds, []
        while (progress := plan.progress(step, seconds)) < 1:
            losses.append(self.take_step(episodes, step, progress))
            took, began = (now := time.monotonic()) - began, now
            # Only rank 0's clock counts: ranks that each read their own would stop at different steps, and hang.
            clock = seconds + min(took, STALL_SECONDS + STALL_STEPS * seconds / max(step, 1))
            dist.broadcast(shared := torch.full((), clock, dtype=torch.float64, device=self.device), src=0)
            step, seconds = step + 1, float(shared)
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

    def _episode_numbers(self, first_step: int) -> Iterator[int]:
        """Tasks take turns too, so a learner that always had the same batch of a step could miss one."""
        turns = len(self.turns)
        return (step * turns + (step + turn) % turns for step in count(first_step) for turn in range(turns))

    def take_step(self, episodes: Iterator[Episode], step: int, progress: float) -> float:
        loss = math.nan
        # A factorisation may meet a NaN before the loss does.
        with suppress(torch.linalg.LinAlgError):
            loss = float([learner.update(next(episodes), step, progress) for learner in self.turns][-1])
        _require(math.isfinite(loss), step + 1)
        return loss


def _require(finite: bool, step: int) -> None:
    if not finite:
        raise DivergedError(f"Training diverged at step {step:,}, and nothing was registered.")
