"""An MLflow run for one training."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from pipeline.config.experiment import flatten
from pipeline.registry.client import RefusedError
from pipeline.runtime.backlog import PARTING_SECONDS, backlog, in_background
from pipeline.runtime.errors import StageFailedError
from pipeline.runtime.home import Home
from pipeline.runtime.storage import is_remote

EXPERIMENT = "genicon"


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    experiment_id: str
    id: str

    def log_metrics(self, metrics: Mapping[str, Any], step: int) -> None:
        self.client.log_batch(self.id, metrics=_stamped(metrics, step))

    @contextmanager
    def curves(self) -> Iterator[Callable[[Mapping[str, Any], int], None]]:
        """As `log_metrics`, but in the background. A gap in a curve is no reason to stop a training."""

        def write(waiting: Sequence[Sequence[Metric]]) -> None:
            with suppress(StageFailedError, RefusedError):
                self.client.log_batch(self.id, metrics=[metric for metrics in waiting for metric in metrics])

        with backlog(write) as hand_over:
            yield lambda metrics, step: hand_over(_stamped(metrics, step))


def _stamped(metrics: Mapping[str, Any], step: int) -> list[Metric]:
    now = int(1000 * time.time())
    return [Metric(key, value, now, step) for key, value in flatten(metrics) if isinstance(value, int | float)]


@contextmanager
def tracked(client: MlflowClient, home: Home, name: str, recipe: str, settings: Mapping[str, Any]) -> Iterator[Run]:
    """A new run, or the unfinished one with the same `recipe`, which is a fingerprint of `settings`."""
    experiment_id = _experiment_id(client, home)
    unfinished = client.search_runs(
        [experiment_id], f"tags.recipe = '{recipe}' and status != 'FINISHED'", max_results=1
    )
    found = unfinished[0] if unfinished else client.create_run(experiment_id, tags={"recipe": recipe}, run_name=name)
    run = Run(client, experiment_id, found.info.run_id)
    try:
        client.update_run(run.id, "RUNNING")
        client.log_batch(run.id, params=[Param(key, str(value)) for key, value in flatten(settings)])
        client.log_dict(run.id, dict(settings), "settings.json")
        yield run
    except BaseException as error:
        status = "KILLED" if isinstance(error, KeyboardInterrupt) else "FAILED"
        wait([in_background(lambda: client.set_terminated(run.id, status))], PARTING_SECONDS)
        raise
    client.set_terminated(run.id)


def _experiment_id(client: MlflowClient, home: Home) -> str:
    if not client.get_experiment_by_name(EXPERIMENT):
        # A server chooses where artifacts go. An embedded database would put them under the working folder.
        served = home.tracking_uri.startswith(("http://", "https://"))
        artifacts = home.at("mlflow") if is_remote(home.root) else Path(home.at("mlflow")).as_uri()
        try:
            client.create_experiment(EXPERIMENT, None if served else artifacts)
        except RefusedError:
            # Unless another training made it just now.
            if not client.get_experiment_by_name(EXPERIMENT):
                raise
    experiment: Any = client.get_experiment_by_name(EXPERIMENT)
    if experiment.lifecycle_stage == "deleted":
        client.restore_experiment(experiment.experiment_id)
    return experiment.experiment_id
