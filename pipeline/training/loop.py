"""What each rank does. Several need a torch process group, and none needs Ray."""

import io
import json
import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import asdict, dataclass

import numpy as np
import safetensors.torch
import torch
import torch.distributed as dist

from genicon_models.folder import pack_model, unpack_model
from genicon_models.learning.learners import Learner, Team, own_lanes, worker_count
from pipeline.runtime.errors import DivergedError
from pipeline.runtime.memory import reuse_freed_memory
from pipeline.store.streaming import ShardStream
from pipeline.training.crew import Workers
from pipeline.training.job import CLOCK, CRITIC_STATE, CRITIC_WEIGHTS, STATE, Checkpoint, Job, Tick

TICK_SECONDS = 2
# Between these, checkpoints come so often that a fault costs at most a fifth of the work so far.
CHECKPOINT_SECONDS = (5, 60)
# A step counts for at most this many seconds and this many usual steps, so that an outage does not use up --minutes.
STALL_SECONDS, STALL_STEPS = 2, 10
# A GPU's batches are made several steps ahead, and go through shards quickly.
GPU_SHARDS_PER_LANE, GPU_READERS = 4, 4


@dataclass
class Rank:
    """One worker's copy of the model, and its place in the run."""

    job: Job
    device: torch.device
    checkpoint: Checkpoint | None = None

    def __post_init__(self) -> None:
        plan, on_gpu = self.job.plan, self.device.type == "cuda"
        self.model = unpack_model(self.checkpoint or self.job.untrained)[0].to(self.device)
        stream = ShardStream(
            self.job.stores,
            self.job.views,
            lanes=plan.lanes,
            prompts_per_lane=plan.prompts_per_lane,
            seed=plan.seed,
            kept=(GPU_SHARDS_PER_LANE if on_gpu else 2) * len(own_lanes(plan)),
            readers=GPU_READERS if on_gpu else 1,
        )
        self.team = Team(self.model, plan, stream)
        self.tick = Tick.of(self.checkpoint) if self.checkpoint else Tick(step=0, seconds=0.0, loss=math.nan)
        for learner in self.team.learners if self.checkpoint else ():
            self._load(learner, self.checkpoint or {})

    def train(self, on_tick: Callable[[Tick], None], on_checkpoint: Callable[[], None]) -> None:
        """Spend the budget. All ranks call `on_checkpoint` together, and a last time at the end."""
        reuse_freed_memory()
        plan, step, seconds = self.job.plan, self.tick.step, self.tick.seconds
        began, saved, losses = time.monotonic(), seconds, []
        with closing(self.team.feed(step)) as episodes:
            while (progress := plan.progress(step, seconds)) < 1:
                losses.append(self.team.take_step(episodes, step, progress))
                took, began = (now := time.monotonic()) - began, now
                seconds = self._shared(seconds + min(took, STALL_SECONDS + STALL_STEPS * seconds / max(step, 1)))
                step += 1
                _require(math.isfinite(losses[-1]), step)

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
        files = {}
        for learner in self.team.learners:
            if state := learner.state():
                torch.save(state, content := io.BytesIO())
                files[CRITIC_STATE if (critic := learner.player.critic) else STATE] = content.getvalue()
                if critic:
                    weights = {name: tensor.cpu().clone() for name, tensor in critic.state_dict().items()}
                    files[CRITIC_WEIGHTS] = safetensors.torch.save(weights)
        return files and files | pack_model(self.model, {}) | {CLOCK: json.dumps(asdict(self.tick)).encode()}

    def _load(self, learner: Learner, checkpoint: Checkpoint) -> None:
        if critic := learner.player.critic:
            critic.load_state_dict(safetensors.torch.load(checkpoint[CRITIC_WEIGHTS]))
        state = torch.load(io.BytesIO(checkpoint[CRITIC_STATE if critic else STATE]), "cpu", weights_only=True)
        learner.optimiser.load_state_dict(state)

    def _shared(self, seconds: float) -> float:
        """Only rank 0's clock counts: ranks that each read their own would stop at different steps, and hang."""
        if worker_count() == 1:
            return seconds
        dist.broadcast(clock := torch.full((), seconds, dtype=torch.float64, device=self.device), src=0)
        return float(clock)


def train_here(
    job: Job,
    workers: Workers,
    start: Checkpoint | None,
    on_tick: Callable[[Tick], None],
    on_checkpoint: Callable[[Checkpoint], None],
) -> None:
    """As the only rank, in this process."""
    rank, threads = Rank(job, torch.device("cuda:0" if workers.on_gpus else "cpu"), start), torch.get_num_threads()
    torch.set_num_threads(min(threads, workers.threads))
    try:
        rank.train(on_tick, lambda: on_checkpoint(rank.save()))
    finally:
        torch.set_num_threads(threads)


def _require(finite: bool, step: int) -> None:
    if not finite:
        raise DivergedError(f"Training diverged at step {step:,}, and nothing was registered.")
