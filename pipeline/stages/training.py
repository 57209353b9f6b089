"""Stage two: train a model, score it on held-out operators, and register it."""

import importlib.metadata
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from genicon_models.components import Components
from genicon_models.folder import pack_model, unpack_model
from genicon_models.learning.plan import Plan
from genicon_models.model import OperatorModel
from pipeline.config.experiment import differences, fingerprint
from pipeline.registry.client import open_client
from pipeline.registry.registration import Registered, register
from pipeline.registry.tracking import Run, tracked
from pipeline.runtime.claims import claimed
from pipeline.runtime.cluster import check_device, joins_a_cluster
from pipeline.runtime.console import Progress, counted, now, say
from pipeline.runtime.home import Home
from pipeline.runtime.nodes import require_shared
from pipeline.runtime.storage import names_in
from pipeline.stages.fine_tuning import adapted
from pipeline.stages.inputs import Lesson
from pipeline.stages.limits import set_limits
from pipeline.stages.validation import validate, validation_identity
from pipeline.store.mixtures import views_of
from pipeline.store.reading import Store
from pipeline.training.checkpoints import Checkpoints
from pipeline.training.crew import Workers, choose_workers, require_stores, this_process
from pipeline.training.job import Job, Tick
from pipeline.training.plan import make_plan
from pipeline.training.recovery import see_through
from pipeline.training.survey import first_model, survey


def train(lesson: Lesson, home: Home, wanted_workers: int | None, device: str) -> Registered:
    check_device(device)
    for store in {store.location: store for store in lesson.stores}.values():
        say(f"Data: {store.location}, {counted(store.layout.operators, 'operator')}.")
        store.check()
    views = [views_of(store, list(lesson.tasks)) for store in lesson.stores]
    start = lesson.start.model if lesson.start else None
    components = survey(lesson.stores, views, start and start.spec.variables)
    require_shared(home.root)
    client = open_client(home)

    def plan_for(workers: Workers) -> Plan:
        return make_plan(lesson.experiment.train, workers, views, components, start and start.spec.architecture)

    workers = this_process(device)
    if wanted_workers or joins_a_cluster() or not plan_for(workers).is_brief(workers.on_gpus):
        workers = choose_workers(wanted_workers, device, lesson.experiment.train.batch)
        require_stores(lesson.stores)
    plan = plan_for(workers)
    if start:
        model = adapted(start, components)
    else:
        model = first_model(lesson.stores[0], views[0], components, plan, workers.on_gpus)
    _announce(lesson, plan, workers, model)

    # A training is known by all that shapes it but the number of workers, unless it was begun under a name with that.
    settings = lesson.run_settings(plan.settings())
    if not _checkpoints(home, lesson, settings).written():
        settings = lesson.run_settings(plan_for(replace(workers, count=1)).settings())
    checkpoints = _checkpoints(home, lesson, settings)
    job = Job(plan=plan, stores=lesson.stores, views=views, untrained=pack_model(model, {}))
    with claimed(f"{checkpoints.location}.lock", f"the same training of {lesson.name}"):
        _mention_others(home, lesson, checkpoints, settings)
        with tracked(client, home, lesson.name, fingerprint([lesson.name, settings]), settings) as run:
            checkpoints.describe(settings)
            model, end = _fit(job, workers, checkpoints, run)
            set_limits(model, lesson.stores)
            validation, score = validate(model, lesson, run, end.step, workers.on_gpus)
            training = {"steps": end.step, "seconds": end.seconds, "batch": plan.batch, "hardware": str(workers)}
            card = (
                _card(lesson, settings, run, training)
                | {"ranges": _ranges(lesson, components)}
                | {"validation": validation}
            )
            registered = register(run, home, model, card, validation_identity(model, lesson, validation), score)
        checkpoints.discard()
    standing = (
        "It is the champion."
        if registered.champion == registered.version
        else f"Version {registered.champion} scores better, and stays champion."
    )
    say(f"Registered as models:/{lesson.name}/{registered.version}. {standing}")
    return registered


def _checkpoints(home: Home, lesson: Lesson, settings: Mapping[str, Any]) -> Checkpoints:
    return Checkpoints(home.at("checkpoints", f"{lesson.name}-{fingerprint([lesson.name, settings])}"))


def _mention_others(home: Home, lesson: Lesson, own: Checkpoints, settings: Mapping[str, Any]) -> None:
    """Whoever meant to continue one of them should learn why this training starts from nothing."""
    for name in [] if own.written() else names_in(home.at("checkpoints")):
        other = Checkpoints(home.at("checkpoints", name))
        if name.rpartition("-")[0] == lesson.name and other.written():
            changes = differences(earlier, json.loads(json.dumps(settings))) if (earlier := other.settings()) else []
            say(
                f"This training starts afresh. The unfinished one in {other.location} is left as it is, since it has "
                f"other settings or data{': ' * bool(changes)}{'; '.join(changes[:3])}."
            )


def _announce(lesson: Lesson, plan: Plan, workers: Workers, model: OperatorModel) -> None:
    shape = plan.architecture
    if lesson.start:
        say(f"Starting from {lesson.start.label}.")
    if plan.most_demos < (shape.max_demos if lesson.start else lesson.experiment.train.demos):
        say(f"The store has pairs for only {counted(plan.most_demos, 'demo')} and a question, so prompts stop at that.")
    budget = counted(plan.steps, "step") if plan.steps else f"{plan.minutes:g} min"
    kind, precision = (
        "GenICON" if shape.generative else "ICON",
        "bfloat16" if plan.bfloat16 and model.takes_bfloat16 else "float32",
    )
    say(f"Training {lesson.name} ({kind}; {', '.join(lesson.tasks)}) for {budget} on {workers}.")
    tokens = "a token for each point" if shape.token_per_point else f"{counted(shape.patches, 'token')} a pair"
    say(
        f"Network: {shape.network}, {model.size:,} parameters, width {shape.width}, depth {shape.depth}, {tokens}. "
        f"Batch: {plan.batch} prompts, in {precision}."
    )
    if plan.lipschitz:
        say(f"Objective: KL against a critic with Lipschitz constant {plan.lipschitz:g}. A step is six updates.")


def _fit(job: Job, workers: Workers, checkpoints: Checkpoints, run: Run) -> tuple[OperatorModel, Tick]:
    run.client.set_tag(run.id, "hardware", str(workers))
    with Progress("Training", 1) as progress, run.curves() as log_metrics:

        def on_tick(tick: Tick) -> None:
            rate = tick.step * job.plan.batch / tick.seconds
            progress.show(job.plan.progress(tick.step, tick.seconds), f"step {tick.step:,}, loss {tick.loss:.4g}")
            log_metrics({"loss": tick.loss, "prompts_per_second": rate}, tick.step)

        last = see_through(job, workers, checkpoints, on_tick)
    end = Tick.of(last)
    say(f"Trained for {counted(end.step, 'step')} of {job.plan.batch} prompts in {end.seconds:.0f} s.")
    return unpack_model(last)[0], end


def _ranges(lesson: Lesson, components: Mapping[str, Components]) -> dict[str, Any]:
    """Of each coordinate, and of each variable in a sample of the training data."""
    extremes = {axis.name: axis.domain for found in components.values() for axis in found.variable.axes}
    for name, found in components.items():
        low, high = found.variable.bounded(found.variable.unscaled(np.quantile(found.sample, [1e-3, 1 - 1e-3])))
        extremes[name] = float(f"{low:.3g}"), float(f"{high:.3g}")
    experiment = lesson.experiment
    units = experiment.units | {name: experiment.setting_of(name, experiment.units) or "" for name in components}
    return {name: {"from": low, "to": high, "units": units.get(name, "")} for name, (low, high) in extremes.items()}


def _card(lesson: Lesson, settings: Mapping[str, Any], run: Run, training: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": lesson.name,
        "description": lesson.experiment.description,
        "genicon": importlib.metadata.version("genicon"),
        "config": lesson.stores[0].posed.settings(),
        "data": [
            described | ({"redraws": str(redraws)} if redraws.blew_up else {})
            for described, redraws in zip(settings["data"].values(), map(Store.redraws, lesson.stores), strict=True)
        ],
        "recipe": lesson.recipe,
        "run": run.id,
        **({"started_from": lesson.start.label} if lesson.start else {}),
        "training": training | {"finished": now()},
    }
