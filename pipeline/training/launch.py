"""Running the ranks on Ray Train. Import this only once Ray is connected."""

import json
import logging
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import ray.train
import ray.train.torch
import torch
from pyarrow.fs import FSSpecHandler, PyFileSystem
from ray.train.v2.api.config import FailureConfig
from ray.util.queue import Empty, Queue

from genicon_models.errors import InputError
from genicon_models.folder import read_model
from genicon_models.model import OperatorModel
from pipeline.runtime.commands import StageFailedError
from pipeline.runtime.home import filesystem, is_remote
from pipeline.training.job import CLOCK, Job, Tick
from pipeline.training.plan import Workers
from pipeline.training.rendezvous import FileRendezvous

RETRIES = 2
COLLECTIVE_TIMEOUT_SECONDS = 600


def launch(job: Job, workers: Workers, location: str, on_tick: Callable[[Tick], None]) -> tuple[OperatorModel, Tick]:
    """Train to the end of the budget, from the checkpoint under `location` if there is one."""
    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    # Ranks only report here, and this process talks to MLflow, so an embedded database serves any cluster.
    events = Queue(actor_options={"num_cpus": 0})
    files, path = filesystem(location)
    storage, name = path.rsplit("/", 1)
    rendezvous = FileRendezvous if workers.one_node else ray.train.torch.TorchConfig
    trainer = ray.train.torch.TorchTrainer(
        _run_rank,
        train_loop_config={"job": [ray.put(job)], "events": events, "threads": workers.threads},
        torch_config=rendezvous(backend="nccl" if workers.on_gpus else "gloo", timeout_s=COLLECTIVE_TIMEOUT_SECONDS),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers.count, use_gpu=workers.on_gpus, resources_per_worker={"CPU": workers.threads}
        ),
        run_config=ray.train.RunConfig(
            name=name,
            storage_path=storage,
            storage_filesystem=PyFileSystem(FSSpecHandler(files)) if is_remote(location) else None,
            checkpoint_config=ray.train.CheckpointConfig(num_to_keep=2),
            # Left at its default, the controller retries for ever on a cluster that stays busy.
            failure_config=FailureConfig(max_failures=RETRIES, controller_failure_limit=RETRIES),
        ),
    )
    outcome = _in_background(trainer.fit)
    try:
        while not (outcome.done() and events.empty()):
            try:
                event = events.get(timeout=0.5)
            except Empty:
                continue
            if isinstance(event, Exception):
                raise event
            on_tick(Tick(**event))
        checkpoint = outcome.result().checkpoint
    except ray.train.TrainingFailedError as error:
        raise StageFailedError(f"{error}\nThe same command continues from the last checkpoint.") from None
    finally:
        events.shutdown(force=True)
    with checkpoint.as_directory() as folder:
        return read_model(folder)[0], Tick(**json.loads(Path(folder, CLOCK).read_text()))


def _in_background(function: Callable[[], Any]) -> Future[Any]:
    """On the main thread Ray Train would take over Ctrl-C, and exit with status 0."""
    outcome: Future[Any] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


def _run_rank(config: dict[str, Any]) -> None:
    from pipeline.training.loop import Rank

    torch.set_num_threads(config["threads"])
    events, leads = config["events"], ray.train.get_context().get_world_rank() == 0
    saved = ray.train.get_checkpoint()
    with saved.as_directory() if saved else nullcontext() as folder:
        rank = Rank(ray.get(config["job"][0]), ray.train.torch.get_device(), Path(folder) if folder else None)

    def on_checkpoint() -> None:
        with tempfile.TemporaryDirectory() as draft:
            rank.save(Path(draft))
            ray.train.report({}, checkpoint=ray.train.Checkpoint.from_directory(draft) if leads else None)

    def on_tick(tick: Tick) -> None:
        if leads:
            events.put(asdict(tick))  # as plain data, or the queue's process would import torch to read it

    try:
        rank.train(on_tick, on_checkpoint)
    except (InputError, StageFailedError) as error:
        # A retry would meet the same fault, so the driver is told at once.
        events.put(error)
        raise
