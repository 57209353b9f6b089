"""What each rank does. It needs a torch process group, and nothing of Ray."""

import json
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import torch.distributed as dist

from genicon_models.episodes import Episodes
from genicon_models.folder import read_model, unpack_model, write_model
from pipeline.runtime.commands import StageFailedError
from pipeline.runtime.memory import reuse_freed_memory
from pipeline.store.streaming import ShardStream
from pipeline.training.job import CLOCK, Job, Tick
from pipeline.training.learners import learners_of

CHECKPOINT_SECONDS = 60
TICK_SECONDS = 2


@dataclass
class Rank:
    """One worker's copy of the model, and its place in the run."""

    job: Job
    device: torch.device
    checkpoint: Path | None = None

    def __post_init__(self) -> None:
        plan, rank, world = self.job.plan, dist.get_rank(), dist.get_world_size()
        model, _ = read_model(self.checkpoint) if self.checkpoint else unpack_model(self.job.untrained)
        self.model = model.to(self.device)
        self.learners = learners_of(self.model, plan)
        self.tick = Tick(step=0, seconds=0.0, loss=math.nan)
        if self.checkpoint:
            for learner in self.learners:
                learner.load(self.checkpoint, self.device)
            self.tick = Tick(**json.loads((self.checkpoint / CLOCK).read_text()))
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
        )

    def train(self, on_tick: Callable[[Tick], None], on_checkpoint: Callable[[], None]) -> None:
        """Spend the budget. All ranks call `on_checkpoint` together, and a last time at the end."""
        reuse_freed_memory()
        plan, world = self.job.plan, dist.get_world_size()
        step, seconds = self.tick.step, self.tick.seconds
        began, saved = time.monotonic() - seconds, seconds
        turns, losses = [learner for learner in self.learners for _ in range(learner.updates_per_step)], []
        while (progress := plan.progress(step, seconds)) < 1:
            for turn, learner in enumerate(turns):
                # Tasks take turns too, so a learner that always had the same batch of a step could miss one.
                episode = self.episodes.at(step * len(turns) + (step + turn) % len(turns), self.lanes).to(self.device)
                loss = learner.update(episode, step, progress, len(self.lanes) * world / plan.lanes)
            # Only rank 0's clock counts: ranks that each read their own would stop at different steps, and hang.
            clock = time.monotonic() - began if dist.get_rank() == 0 else 0.0
            shared = torch.stack([loss.double() / world, loss.new_tensor(clock, dtype=torch.float64)])
            dist.all_reduce(shared)
            mean_loss, seconds = shared.tolist()
            step += 1
            losses.append(mean_loss)
            self._require(math.isfinite(mean_loss), step)
            finished = plan.progress(step, seconds) >= 1
            if finished or seconds - self.tick.seconds >= TICK_SECONDS:
                self.tick, losses = Tick(step=step, seconds=seconds, loss=sum(losses) / len(losses)), []
                on_tick(self.tick)
                if finished or seconds - saved >= CHECKPOINT_SECONDS:
                    saved = seconds
                    self._require(all(weights.isfinite().all() for weights in self.model.parameters()), step)
                    on_checkpoint()

    def save(self, folder: Path) -> None:
        """All ranks call this; rank 0 writes."""
        if dist.get_rank() == 0:
            write_model(folder, self.model, {})
            (folder / CLOCK).write_text(json.dumps(asdict(self.tick)))
        for learner in self.learners:
            learner.save(folder)

    def _require(self, finite: bool, step: int) -> None:
        if not finite:
            raise StageFailedError(
                f"Training diverged at step {step:,}, and nothing was registered. "
                f"Try --set train.learning_rate={self.job.plan.learning_rate / 4:g}."
            )
