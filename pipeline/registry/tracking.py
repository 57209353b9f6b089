"""An MLflow run for one training."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Metric, Param

from genicon_models.errors import InputError
from pipeline.config.experiment import flatten
from pipeline.runtime.environment import environment
from pipeline.runtime.home import Home, is_remote

EXPERIMENT = "genicon"


def open_client(home: Home) -> MlflowClient:
    if not is_remote(home.root):
        Path(home.root).mkdir(parents=True, exist_ok=True)
    mlflow.set_tracking_uri(home.tracking_uri)
    try:
        client = MlflowClient()
        # MLflow's usual retries would take minutes to report a mistyped address.
        with environment(MLFLOW_HTTP_REQUEST_MAX_RETRIES="1"):
            client.search_experiments(max_results=1)
    except mlflow.MlflowException as error:
        raise InputError(f"Cannot use MLflow: {error.message:.300}\nCheck MLFLOW_TRACKING_URI, or unset it.") from None
    return client


@dataclass(frozen=True)
class Run:
    client: MlflowClient
    id: str

    def log_metrics(self, metrics: Mapping[str, Any], step: int) -> None:
        now = int(1000 * time.time())
        numbers = [Metric(key, value, now, step) for key, value in flatten(metrics) if isinstance(value, int | float)]
        self.client.log_batch(self.id, metrics=numbers)


@contextmanager
def tracked(client: MlflowClient, home: Home, name: str, recipe: str, settings: Mapping[str, Any]) -> Iterator[Run]:
    """A new run, or the unfinished one with the same `recipe`, which is a fingerprint of `settings`."""
    if experiment := client.get_experiment_by_name(EXPERIMENT):
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        experiment_id = experiment.experiment_id
    else:
        # A server chooses where artifacts go. An embedded database would put them under the working folder.
        served = home.tracking_uri.startswith(("http://", "https://"))
        artifacts = home.at("mlflow") if is_remote(home.root) else Path(home.at("mlflow")).as_uri()
        experiment_id = client.create_experiment(EXPERIMENT, None if served else artifacts)
    unfinished = client.search_runs(
        [experiment_id], f"tags.recipe = '{recipe}' and status != 'FINISHED'", max_results=1
    )
    run = unfinished[0] if unfinished else client.create_run(experiment_id, tags={"recipe": recipe}, run_name=name)
    with mlflow.start_run(run.info.run_id):
        client.log_batch(run.info.run_id, params=[Param(key, str(value)) for key, value in flatten(settings)])
        client.log_dict(run.info.run_id, dict(settings), "settings.json")
        yield Run(client, run.info.run_id)
