"""A training of some stores, to be run in this process."""

from collections.abc import Sequence

from genicon_models.folder import pack_model
from genicon_models.networks.building import untrained_model
from pipeline.config.experiment import Training
from pipeline.store.mixtures import views_of
from pipeline.store.reading import Store
from pipeline.training.crew import Workers
from pipeline.training.job import Job
from pipeline.training.plan import make_plan
from pipeline.training.survey import survey


def job_of(stores: Sequence[Store], settings: Training) -> Job:
    views = [views_of(store, list(store.posed.tasks)) for store in stores]
    components = survey(stores, views)
    plan = make_plan(settings, Workers(count=1, threads=1, on_gpus=False), views, components)
    model = untrained_model(views[0].variables, views[0].tasks, plan.architecture, components, plan.seed)
    return Job(plan=plan, stores=stores, views=views, untrained=pack_model(model, {}))
