"""The three stages in turn, skipping those whose result is already there."""

from dataclasses import dataclass
from typing import Any

from pipeline.config.experiment import Experiment, fingerprint
from pipeline.config.mixtures import to_simulate
from pipeline.runtime.cluster import check_device
from pipeline.runtime.console import say
from pipeline.runtime.home import Home
from pipeline.runtime.storage import size_of
from pipeline.stages.inputs import Lesson
from pipeline.stages.simulation import ensure_store
from pipeline.store.writing import plan_store


@dataclass(frozen=True)
class Trained:
    lesson: Lesson
    version: str
    earlier: bool  # whether it was found, rather than trained now

    @property
    def uri(self) -> str:
        return f"models:/{self.lesson.name}/{self.version}"


def simulate_and_train(
    experiment: Experiment, home: Home, task: str | None, name: str | None, workers: int | None, device: str
) -> Trained:
    parts = to_simulate(experiment)
    lesson = Lesson.of(experiment, [plan_store(part, home.store(part.name)) for part in parts], task, name)
    check_device(device)
    if not home.tracking_uri.startswith("sqlite:"):
        _open_client(home)  # refused now, rather than after the simulation
    for part in parts:
        ensure_store(part, home.store(part.name), workers)

    from pipeline.stages.training import train

    found = _open_client(home).search_model_versions(
        f"tags.recipe = '{lesson.recipe}'", order_by=["version_number DESC"]
    )
    trained = Trained(lesson, found[0].version if found else train(lesson, home, workers, device).version, bool(found))
    if found:
        say(f"Already trained: {trained.uri}")
    return trained


def _open_client(home: Home) -> Any:
    from pipeline.registry.client import open_client

    return open_client(home)


def run_stages(
    experiment: Experiment, home: Home, task: str | None, name: str | None, workers: int | None, device: str
) -> tuple[str, str]:
    """Returns the report's location and the model's URI."""
    trained = simulate_and_train(experiment, home, task, name, workers, device)
    lesson, version, uri = trained.lesson, trained.version, trained.uri

    from pipeline.registry.models import find_model
    from pipeline.sampling.jobs import Options
    from pipeline.sampling.output import REPORT
    from pipeline.stages.sampling import from_store, sample

    settings = experiment.report
    location = home.at("reports", f"{lesson.name}-v{version}-{fingerprint([lesson.recipe, settings.model_dump()])[:6]}")
    if trained.earlier and size_of(f"{location}/{REPORT}"):
        say("Already reported.")
        return f"{location}/{REPORT}", uri
    model = find_model(uri, home)
    assignment = from_store(
        model,
        [store.location for store in lesson.stores],
        None,
        settings.operators,
        Options.of(settings),
    )
    return sample(model, assignment, location, workers), uri
