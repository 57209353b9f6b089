"""Stage two: train a model, score it on held-out operators, and register it."""

import importlib.metadata
from typing import Any

from genicon_models.errors import InputError
from genicon_models.folder import pack_model
from genicon_models.model import OperatorModel
from genicon_models.networks.building import untrained_model
from genicon_models.predictor import Predictor
from pipeline.config.experiment import fingerprint
from pipeline.registry.registration import Registered, register
from pipeline.registry.tracking import Run, open_client, tracked
from pipeline.report.examples import examples_figure
from pipeline.report.verdict import judge_scores
from pipeline.runtime.cluster import check_device, connect, may_have_gpus
from pipeline.runtime.commands import StageFailedError
from pipeline.runtime.console import Progress, counted, now, say
from pipeline.runtime.home import Home, filesystem
from pipeline.sampling.findings import Findings
from pipeline.sampling.held_out import HeldOut
from pipeline.sampling.jobs import Options, held_out_job
from pipeline.stages.inputs import Lesson
from pipeline.store.reading import Store
from pipeline.store.views import Views
from pipeline.training.job import Job, Tick
from pipeline.training.plan import Plan, Workers, fit_workers, make_plan, survey

VALIDATION_OPERATORS = 400
VALIDATION_SAMPLES = 128
# Where each sample takes a pass of the whole network, and there is no GPU.
SLOW_VALIDATION = (32, 64)


def train(lesson: Lesson, home: Home, wanted_workers: int | None, device: str) -> Registered:
    for store in lesson.stores:
        say(f"Data: {store.location}, {counted(store.layout.operators, 'operator')}.")
    check_device(device)
    views = [Views(store.experiment, lesson.tasks) for store in lesson.stores]
    components = survey(lesson.stores, views)
    client = open_client(home)
    workers = _choose_workers(wanted_workers, device, lesson.experiment.train.batch)
    plan = make_plan(lesson.experiment.train, workers, views, components)
    model = untrained_model(views[0].variables, views[0].tasks, plan.architecture, components, plan.seed)
    _announce(lesson, plan, workers, model)

    settings = lesson.run_settings(plan.settings())
    config = lesson.stores[0].experiment.settings()
    # Ray Train resumes from whatever it finds under a name, so the name stands for all that shapes the run.
    run_key = fingerprint([lesson.name, settings])
    checkpoints = home.at("checkpoints", f"{lesson.name}-{run_key}")
    with tracked(client, home, lesson.name, run_key, settings) as run:
        job = Job(plan=plan, stores=lesson.stores, views=views, untrained=pack_model(model, {}))
        model, end = _fit(job, workers, checkpoints, run)
        validation, score = _validate(model, lesson, run, end.step, workers.on_gpus)
        card = {
            "name": lesson.name,
            "description": lesson.experiment.description,
            "genicon": importlib.metadata.version("genicon"),
            "config": config,
            "data": [
                described | ({"redraws": str(redraws)} if redraws.blew_up else {})
                for described, redraws in zip(settings["data"].values(), map(Store.redraws, lesson.stores), strict=True)
            ],
            "recipe": lesson.recipe,
            "run": run.id,
            "training": {
                "steps": end.step,
                "seconds": end.seconds,
                "batch": plan.batch,
                "hardware": str(workers),
                "finished": now(),
            },
            "validation": validation,
        }
        tasks = lesson.experiment.model_dump(mode="json", include={"views": True, "tasks": set(lesson.tasks)})
        # Not the store's identity: extending a store leaves its first validation operators as they were.
        questions = [figures["questions"] for task in validation.values() for figures in task.values()]
        held_out = fingerprint(
            [lesson.stores[0].experiment.data_settings(), questions, tasks, plan.architecture.max_demos]
        )
        registered = register(run, home, model, card, held_out, score)
    files, path = filesystem(checkpoints)
    files.rm(path, recursive=True)
    standing = (
        "It is the champion."
        if registered.champion == registered.version
        else f"Version {registered.champion} scores better, and stays champion."
    )
    say(f"Registered as models:/{lesson.name}/{registered.version}. {standing}")
    return registered


def _choose_workers(wanted: int | None, device: str, batch: int | None) -> Workers:
    capacity = connect()
    if device == "cuda" and not capacity.gpus:
        raise InputError("--device cuda: the Ray cluster has no GPUs. Add some, or leave the option out.")
    workers = fit_workers(capacity, wanted, device != "cpu" and capacity.gpus > 0 and may_have_gpus(), batch)
    if wanted and workers.count < wanted:
        room = counted(capacity.gpus, "GPU") if workers.on_gpus else counted(capacity.cpus, "CPU")
        limit = f"a batch of {batch}" if workers.count == batch else room
        say(f"{wanted} workers were asked for, but with {limit} there is room for {workers.count}.")
    return workers


def _announce(lesson: Lesson, plan: Plan, workers: Workers, model: OperatorModel) -> None:
    shape = plan.architecture
    if shape.max_demos < lesson.experiment.train.demos:
        say(f"The store has pairs for only {counted(shape.max_demos, 'demo')} and a question, so prompts stop at that.")
    budget = counted(plan.steps, "step") if plan.steps else f"{plan.minutes:g} min"
    kind, precision = "GenICON" if shape.generative else "ICON", "bfloat16" if plan.bfloat16 else "float32"
    say(f"Training {lesson.name} ({kind}; {', '.join(lesson.tasks)}) for {budget} on {workers}.")
    tokens = "a token for each point" if shape.token_per_point else f"{counted(shape.patches, 'token')} a pair"
    say(
        f"Network: {shape.network}, {model.size:,} parameters, width {shape.width}, depth {shape.depth}, {tokens}. "
        f"Batch: {plan.batch} prompts, in {precision}."
    )
    if plan.lipschitz:
        say(f"Objective: KL against a critic with Lipschitz constant {plan.lipschitz:g}. A step is six updates.")


def _fit(job: Job, workers: Workers, checkpoints: str, run: Run) -> tuple[OperatorModel, Tick]:
    from pipeline.training.launch import launch

    files, path = filesystem(checkpoints)
    if files.glob(f"{path}/checkpoint_*/"):
        say(f"Continuing from the last checkpoint in {checkpoints}.")
    run.client.set_tag(run.id, "hardware", str(workers))
    with Progress("Training", 1) as progress:

        def on_tick(tick: Tick) -> None:
            rate = tick.step * job.plan.batch / tick.seconds
            progress.show(job.plan.progress(tick.step, tick.seconds), f"step {tick.step:,}, loss {tick.loss:.4g}")
            run.log_metrics({"loss": tick.loss, "prompts_per_second": rate}, tick.step)

        model, end = launch(job, workers, checkpoints, on_tick)
    say(f"Trained for {counted(end.step, 'step')} of {job.plan.batch} prompts in {end.seconds:.0f} s.")
    return model, end


def _validate(model: OperatorModel, lesson: Lesson, run: Run, step: int, on_gpus: bool) -> tuple[dict[str, Any], float]:
    """Figures by task and variable, and one score that ranks versions: CRPS over the truth's size."""
    predictor, validation, relative = Predictor(model, {}), {}, []
    slow = model.spec.architecture.token_per_point and not on_gpus
    operators, samples = SLOW_VALIDATION if slow else (VALIDATION_OPERATORS, VALIDATION_SAMPLES)
    options = Options(samples=samples, seed=0, keep_samples=1, allow_gpus=on_gpus)
    for task in lesson.tasks:
        held_out = HeldOut(lesson.stores[0], model.spec, task, "validation", options.seed, sweep=False)
        findings = Findings()
        for answers in held_out_job(predictor, held_out, operators, options).run(None, "Scoring"):
            findings.merge(answers.findings)
        validation[task] = findings.metrics()["scores"]
        if any(figures["crps"] is None for figures in validation[task].values()):
            raise StageFailedError(
                "The model's predictions are not finite, and it was not registered. Lower train.learning_rate."
            )
        relative += [scores.crps / (scores.absolute_truth or 1) for scores in findings.scores.values()]
        picture = examples_figure(findings.examples, model.spec, lesson.experiment.units)
        run.client.log_text(run.id, picture.decode(), f"predictions_{task}.svg")
        for sentence in judge_scores(validation[task], "validation operators").details[: len(validation[task])]:
            say(f"{task}: {sentence}")
    run.log_metrics({"validation": validation}, step)
    return validation, float(sum(relative) / len(relative))
