"""A training of some stores, to be run in this process."""

from collections.abc import Sequence

from genicon_models.folder import pack_model
from pipeline.config.experiment import Training
from pipeline.store.mixtures import views_of
from pipeline.store.reading import Store
from pipeline.training.crew import Workers
from pipeline.training.job import Job
from pipeline.training.plan import make_plan
from pipeline.training.survey import first_model, survey


def job_of(stores: Sequence[Store], settings: Training) -> Job:
    views = [views_of(store, list(store.posed.tasks)) for store in stores]
    components = survey(stores, views)
    plan = make_plan(settings, Workers(count=1, threads=1, on_gpus=False), views, components)
    model = first_model(stores[0], views[0], components, plan, on_gpus=False)
    return Job(plan=plan, stores=stores, views=views, untrained=pack_model(model, {}))
