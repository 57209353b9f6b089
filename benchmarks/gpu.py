"""Training on one GPU with its default settings, and from that an estimate for 8 and 64. It starts no Ray or MLflow.

python -m benchmarks.gpu STORE [STORE ...]
"""

import argparse
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import count, cycle, islice
from pathlib import Path

import torch
import torch.distributed as dist

from genicon_models.episodes import Episode
from genicon_models.folder import pack_model
from genicon_models.networks.building import untrained_model
from pipeline.config.experiment import Training
from pipeline.store.reading import Store
from pipeline.store.views import Views
from pipeline.training.feeding import feed
from pipeline.training.job import Job
from pipeline.training.loop import Rank
from pipeline.training.plan import Workers, make_plan, survey

CPU, GPU = torch.device("cpu"), torch.device("cuda", 0)
# Assumed: bytes a second, and seconds for each collective, within a node of 8 GPUs and between nodes.
LINKS = {8: (1e11, 5e-5), 64: (1e10, 3e-4)}
# Whole rounds of the optimiser's eigenbases. A CPU takes a fifth as many.
WARM_UP, STEPS = 100, 200


def job_of(store: Store, settings: Training, on_gpus: bool) -> Job:
    views = [Views(store.experiment, list(store.experiment.tasks))]
    components = survey([store], views)
    plan = make_plan(settings, Workers(count=1, threads=1, on_gpus=on_gpus), views, components)
    model = untrained_model(views[0].variables, views[0].tasks, plan.architecture, components, plan.seed)
    return Job(plan=plan, stores=[store], views=views, untrained=pack_model(model, {}))


@contextmanager
def alone() -> Iterator[None]:
    os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group("cpu:gloo,cuda:nccl", Path(folder, "meeting").as_uri(), rank=0, world_size=1)
        yield
        dist.destroy_process_group()


def seconds_a_step(job: Job, device: torch.device, ready_made: bool = False) -> float:
    rank, fewer = Rank(job, device), 5 if device == CPU else 1

    def take(episodes: Iterator[Episode], steps: int) -> float:
        started = time.perf_counter()
        for step in range(steps):
            rank.take_step(episodes, step, progress=0.5)
        return (time.perf_counter() - started) / steps

    with closing(feed(partial(rank.episodes.at, lanes=rank.lanes), count(), device)) as fed:
        episodes = cycle(list(islice(fed, STEPS))) if ready_made else fed
        take(episodes, WARM_UP // fewer)
        return take(episodes, STEPS // fewer)


def report(store: Store) -> None:
    on_cpu, job = (job_of(store, store.experiment.train, on_gpus) for on_gpus in (False, True))
    plan, size = job.plan, Rank(job, CPU).model.size
    step, bare = seconds_a_step(job, GPU), seconds_a_step(job, GPU, ready_made=True)
    rate, cpu_rate = plan.batch / step, on_cpu.plan.batch / seconds_a_step(on_cpu, CPU)
    print(
        f"{store.experiment.name}: {size:,} parameters, batch {plan.batch:,}, {1e3 * step:.1f} ms a step, "
        f"{rate:,.0f} prompts a second. That is {bare / step:.0%} of the rate on ready-made batches, and "
        f"{rate / cpu_rate:.0f} times one core's with its own, smaller network ({cpu_rate:,.0f})."
    )
    for gpus, (bandwidth, latency) in LINKS.items():
        lanes = max(1, plan.lanes // gpus)
        share = replace(job, plan=replace(plan, lanes=lanes, prompts_per_lane=plan.batch // gpus // lanes))
        # Gradients are summed round a ring, and each rank sends the others the weights that it updated.
        talking = 3 * 4 * size / bandwidth + (gpus + 2) * latency
        same, grown = step / (seconds_a_step(share, GPU) + talking), gpus * step / (step + talking)
        print(
            f"  Estimate for {gpus} GPUs: {same:.1f} times as fast on the same batch, {grown:.1f} on {gpus} times it."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("stores", nargs="+")
    stores = [Store.open_complete(location) for location in parser.parse_args().stores]
    torch.set_num_threads(1)
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    with alone():
        for store in stores:
            report(store)


if __name__ == "__main__":
    main()
