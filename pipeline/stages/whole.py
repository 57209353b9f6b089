"""The three stages in turn, skipping those whose result is already there."""

from pipeline.config.experiment import Experiment, fingerprint
from pipeline.runtime.cluster import check_device
from pipeline.runtime.console import say
from pipeline.runtime.home import Home, filesystem
from pipeline.stages.inputs import Lesson
from pipeline.stages.simulation import simulate
from pipeline.store.reading import Store
from pipeline.store.writing import plan_store


def run_stages(
    experiment: Experiment, home: Home, task: str | None, name: str | None, workers: int | None, device: str
) -> tuple[str, str]:
    """Returns the report's location and the model's URI."""
    store = plan_store(experiment, home.store(experiment.name))
    lesson = Lesson.of(experiment, [store], task, name)
    check_device(device)
    _ = home.tracking_uri  # refused now, rather than after the simulation
    if (existing := Store.open(store.location)) and existing.completed_at() and existing.identity == store.identity:
        say(f"Already simulated: {store.location}")
    else:
        simulate(experiment, store.location, workers)

    from pipeline.registry.models import find_model
    from pipeline.registry.tracking import open_client
    from pipeline.sampling.jobs import Options
    from pipeline.sampling.output import REPORT
    from pipeline.stages.sampling import from_store, sample
    from pipeline.stages.training import train

    trained = open_client(home).search_model_versions(
        f"tags.recipe = '{lesson.recipe}'", order_by=["version_number DESC"]
    )
    version = trained[0].version if trained else train(lesson, home, workers, device).version
    uri = f"models:/{lesson.name}/{version}"
    if trained:
        say(f"Already trained: {uri}")

    settings = experiment.report
    location = home.at("reports", f"{lesson.name}-v{version}-{fingerprint([lesson.recipe, settings.model_dump()])[:6]}")
    files, path = filesystem(f"{location}/{REPORT}")
    if trained and files.exists(path):
        say("Already reported.")
        return f"{location}/{REPORT}", uri
    model = find_model(uri, home)
    assignment = from_store(
        model, store.location, None, settings.operators, Options(samples=settings.samples, seed=settings.seed)
    )
    return sample(model, assignment, location, workers), uri
