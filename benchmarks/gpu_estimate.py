"""An estimate, not a measurement, of training on 1, 8 and 64 GPUs with the default settings for them.

    python -m benchmarks.gpu_estimate STORE

The host's work and the arithmetic are counted here, on one CPU core. The GPUs and their links are assumed.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
import torch.distributed as dist
from torch.utils.flop_counter import FlopCounterMode

from genicon_models.folder import pack_model
from genicon_models.networks.building import untrained_model
from pipeline.store.reading import Store
from pipeline.store.views import Views
from pipeline.training.job import Job
from pipeline.training.loop import Rank
from pipeline.training.plan import Workers, make_plan, survey

# Assumed: a tenth of an H100's peak in bfloat16, since the matrices are small.
FLOPS = 1e14
# Assumed: bytes a second and seconds for each collective, within a node of 8 GPUs and between nodes.
LINKS = {1: (float("inf"), 0.0), 8: (1e11, 5e-5), 64: (1e10, 3e-4)}
STEPS = 24


def mean_seconds(work: Callable[[int], object]) -> float:
    work(0)
    started = time.perf_counter()
    for step in range(STEPS):
        work(step)
    return (time.perf_counter() - started) / STEPS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("store")
    store = Store.open_complete(parser.parse_args().store)
    views = [Views(store.experiment, list(store.experiment.tasks))]
    components = survey([store], views)
    plan = make_plan(store.experiment.train, Workers(count=1, threads=1, on_gpus=True), views, components)

    def rank_with(width: int, lanes: int, prompts_per_lane: int) -> Rank:
        shape = replace(plan.architecture, width=width)
        model = untrained_model(views[0].variables, views[0].tasks, shape, components, 0)
        own = replace(plan, architecture=shape, lanes=lanes, prompts_per_lane=prompts_per_lane, bfloat16=False)
        return Rank(Job(plan=own, stores=[store], views=views, untrained=pack_model(model, {})), torch.device("cpu"))

    torch.set_num_threads(1)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        dist.init_process_group("gloo", init_method=Path(folder, "meeting").as_uri(), rank=0, world_size=1)
        # As many operations as the real network's, with next to no arithmetic in them.
        thin, real = rank_with(32, 1, 1), rank_with(plan.architecture.width, 1, 1)
        learner, episodes = thin.learners[-1], [thin.episodes.at(step, [0]) for step in range(STEPS)]
        passes = mean_seconds(lambda step: learner.loss(episodes[step]).backward())
        optimiser = mean_seconds(lambda _: learner.optimiser.step())
        with FlopCounterMode(display=False) as counter:
            for episode in episodes:
                real.learners[-1].loss.module(episode).backward()
        flops, size = counter.get_total_flops() / STEPS, real.model.size
        print(f"{size:,} parameters, {flops / 1e9:.1f} GFLOP a prompt.")
        print(f"Issuing the operations takes {1e3 * passes:.0f} ms for the passes, {1e3 * optimiser:.0f} ms for SOAP.")

        for name, scales in {"the same batch": False, "a batch that grows": True}.items():
            rates = {}
            for gpus, (bandwidth, latency) in LINKS.items():
                batch, lanes = plan.batch * (gpus if scales else 1), max(1, plan.lanes // gpus)
                feeder = rank_with(32, lanes, batch // gpus // lanes)
                feeding = mean_seconds(lambda step, rank=feeder: rank.episodes.at(step, rank.lanes))
                # Gradients are summed round a ring, and each rank sends the others the weights that it updated.
                talking = 3 * 4 * size / bandwidth + (gpus + 2) * latency
                step = feeding + max(passes, flops * batch / gpus / FLOPS) + optimiser / gpus + talking
                rates[gpus] = batch / step
                print(
                    f"{gpus:2} GPUs, {name} ({batch:,}): {1e3 * step:.0f} ms a step, "
                    f"{1e3 * feeding:.0f} of them for data; "
                    f"{rates[gpus]:,.0f} prompts a second, efficiency {rates[gpus] / rates[1] / gpus:.0%}"
                )


if __name__ == "__main__":
    main()
