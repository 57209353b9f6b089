"""Running the ranks on Ray Train. Import this only once Ray is connected."""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import ray.train
import ray.train.torch
import torch
from ray.train.v2.api.config import FailureConfig
from ray.util.queue import Empty, Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from genicon_models.errors import InputError
from pipeline.runtime.backlog import in_background
from pipeline.runtime.errors import StageFailedError, WorkerLostError
from pipeline.runtime.nodes import await_free, unshared
from pipeline.runtime.outages import PATIENCE
from pipeline.store.reading import Store
from pipeline.training.crew import Workers
from pipeline.training.job import Checkpoint, Job, Tick
from pipeline.training.rendezvous import Rendezvous

# Beyond the time for which a rank may be waiting for a server.
COLLECTIVE_TIMEOUT_SECONDS = 300


def launch(
    job: Job,
    workers: Workers,
    start: Checkpoint | None,
    on_tick: Callable[[Tick], None],
    on_checkpoint: Callable[[Checkpoint], None],
) -> None:
    """Train until the budget is spent or a worker is lost."""
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    await_free(workers.count, {"CPU": workers.threads, "GPU": int(workers.on_gpus)})
    # Ranks only report here, and this process talks to MLflow and the home. So an outage of either stops no rank.
    here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
    events = Queue(actor_options={"num_cpus": 0, "scheduling_strategy": here})
    config = {"work": [ray.put((job, start))], "events": events, "threads": workers.threads, "wait": PATIENCE.minutes}
    with tempfile.TemporaryDirectory(prefix="genicon-train-", ignore_cleanup_errors=True) as scratch:
        trainer = ray.train.torch.TorchTrainer(
            _run_rank,
            train_loop_config=config,
            torch_config=Rendezvous(
                backend="nccl" if workers.on_gpus else "gloo",
                timeout_s=int(60 * PATIENCE.minutes) + COLLECTIVE_TIMEOUT_SECONDS,
            ),
            scaling_config=ray.train.ScalingConfig(
                num_workers=workers.count, use_gpu=workers.on_gpus, resources_per_worker={"CPU": workers.threads}
            ),
            # Its own retries would wait for ever for as many workers as before.
            run_config=ray.train.RunConfig(
                storage_path=scratch, failure_config=FailureConfig(max_failures=0, controller_failure_limit=0)
            ),
        )
        # On the main thread Ray Train would take over Ctrl-C, and exit with status 0.
        outcome = in_background(trainer.fit)
        try:
            while not (outcome.done() and events.empty()):
                try:
                    kind, event = events.get(timeout=0.5)
                except Empty:
                    continue
                if kind == "error":
                    raise event
                on_tick(Tick(**event)) if kind == "tick" else on_checkpoint(event)
            outcome.result()
        except (ray.train.TrainingFailedError, ray.exceptions.RayError) as error:
            raise WorkerLostError(_cause(error)) from None
        finally:
            events.shutdown(force=True)


def _cause(error: Exception) -> str:
    """Where a worker dies, the others fail too, each with a traceback about a closed connection."""
    text = str(error).strip()
    if any(sign in text for sign in ("health check failed", "actor died", "actor is dead", "gloo/transport")):
        return "a worker or its node was lost"
    return f"a worker failed with {text.splitlines()[-1]:.300}"


def _run_rank(config: dict[str, Any]) -> None:
    from pipeline.training.loop import Rank  # which Ray Train's controller does not need

    torch.set_num_threads(config["threads"])
    PATIENCE.take_over(config["wait"])
    job, start = ray.get(config["work"][0])

    def report(kind: str, event: dict[str, Any]) -> None:
        """As plain data, or the queue's process would import torch to read it."""
        if ray.train.get_context().get_world_rank() == 0:
            config["events"].put((kind, event))

    try:
        for store in job.stores:
            if Store.open(store.location) is None:
                raise unshared(store.location, "A node that joined the cluster")
        rank = Rank(job, ray.train.torch.get_device(), start)
        rank.train(lambda tick: report("tick", asdict(tick)), lambda: report("checkpoint", rank.save()))
    except (InputError, StageFailedError) as error:
        # A retry would meet the same fault, so the driver is told at once.
        config["events"].put(("error", error))
        raise
