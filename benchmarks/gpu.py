"""The parts of a training step with the default settings for GPUs, and from them an estimate for 8 and 64 GPUs.

    python -m benchmarks.gpu STORE [--device cpu] [--steps N]

It starts neither Ray nor MLflow.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.distributed as dist

from genicon_models.folder import pack_model
from genicon_models.networks.building import untrained_model
from pipeline.config.experiment import Training
from pipeline.store.mixtures import views_of
from pipeline.store.reading import Store
from pipeline.training.job import Job
from pipeline.training.loop import Rank
from pipeline.training.plan import Workers, make_plan, survey

# Assumed: bytes a second, and seconds for each collective, within a node of 8 GPUs and between nodes.
LINKS = {8: (1e11, 5e-5), 64: (1e10, 3e-4)}


@dataclass
class Step:
    """Seconds."""

    batch: float = 0.0
    passes: float = 0.0
    optimiser: float = 0.0

    @property
    def whole(self) -> float:
        return self.batch + self.passes + self.optimiser

    def speed_up(self, gpus: int, parameters: int, batch_grows: bool) -> float:
        """In prompts a second. The passes are bound by launching their kernels, so a smaller share saves nothing."""
        bandwidth, latency = LINKS[gpus]
        # Gradients are summed round a ring, and each rank sends the others the weights that it updated.
        talking = 3 * 4 * parameters / bandwidth + (gpus + 2) * latency
        growth = gpus if batch_grows else 1
        return growth * self.whole / (self.passes + (self.batch * growth + self.optimiser) / gpus + talking)


def job_of(stores: Sequence[Store], settings: Training, on_gpus: bool) -> Job:
    views = [views_of(store, list(store.posed.tasks)) for store in stores]
    components = survey(stores, views)
    plan = make_plan(settings, Workers(count=1, threads=1, on_gpus=on_gpus), views, components)
    model = untrained_model(views[0].variables, views[0].tasks, plan.architecture, components, plan.seed)
    return Job(plan=plan, stores=stores, views=views, untrained=pack_model(model, {}))


def time_steps(rank: Rank, steps: int) -> Step:
    mean, learner = Step(), rank.learners[-1]

    @contextmanager
    def timed(part: str) -> Iterator[None]:
        started = time.perf_counter()
        yield
        torch.get_device_module(rank.device).synchronize()
        vars(mean)[part] += (time.perf_counter() - started) / steps

    for step in range(steps):
        with timed("batch"):
            episode = rank.episodes.at(step, rank.lanes).to(rank.device)
        with timed("passes"):
            learner.optimiser.zero_grad()
            learner.loss(episode).backward()
        with timed("optimiser"):
            learner.optimiser.step()
    return mean


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    parser.add_argument("--device", type=torch.device, default="cuda:0")
    parser.add_argument("--steps", type=int, default=40)
    arguments = parser.parse_args()
    store = Store.open_complete(arguments.store)
    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        backend = dist.get_default_backend_for_device(arguments.device)
        dist.init_process_group(backend, Path(folder, "meeting").as_uri(), rank=0, world_size=1)
        rank = Rank(job_of([store], store.experiment.train, on_gpus=True), arguments.device)
        # The first round reads shards and picks kernels.
        _, step = (time_steps(rank, arguments.steps) for _ in range(2))
        dist.destroy_process_group()
    size, batch = rank.model.size, rank.job.plan.batch
    parts = ", ".join(f"{part} {1e3 * seconds:.0f} ms" for part, seconds in vars(step).items())
    print(f"{size:,} parameters, batch {batch:,}: {parts}; {batch / step.whole:,.0f} prompts a second.")
    for gpus in LINKS:
        same, grown = (step.speed_up(gpus, size, grows) for grows in (False, True))
        print(f"Estimate for {gpus} GPUs: {same:.1f} times as fast on the same batch, {grown:.0f} on {gpus} times it.")


if __name__ == "__main__":
    main()
