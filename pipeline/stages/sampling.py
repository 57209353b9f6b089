"""Stage three: answer a prompt table or held-out operators, and write the files and the report."""

import importlib.metadata
import json
from collections.abc import Sequence
from dataclasses import dataclass

from genicon_models.errors import InputError
from genicon_models.prompts import check_task
from pipeline.config.experiment import differences, fingerprint
from pipeline.config.loading import build_experiment
from pipeline.registry.models import FoundModel
from pipeline.report.page import render_report
from pipeline.report.verdict import judge
from pipeline.runtime.console import counted, now, say
from pipeline.runtime.home import Home
from pipeline.sampling.drafts import drafted
from pipeline.sampling.held_out import HeldOut
from pipeline.sampling.jobs import BatchJob, Options, held_out_job, table_job
from pipeline.sampling.output import FILES, METRICS, REPORT, check_destination, write_answers
from pipeline.stages.simulation import ensure_store
from pipeline.store.layout import FEWEST_OPERATORS, TEST_SHARE
from pipeline.store.reading import Store
from pipeline.tables.files import read_sheet
from pipeline.tables.prompts import column_names, ignored_columns, parse_points, pose_questions


@dataclass(frozen=True)
class Assignment:
    job: BatchJob
    tasks: Sequence[str]
    source: str


def from_table(model: FoundModel, table: str, task: str | None, at: Sequence[str], options: Options) -> Assignment:
    spec = model.predictor.spec
    points, sheet = parse_points(at, spec), read_sheet(table, column_names(spec))
    if ignored := ignored_columns(sheet, spec):
        say(f"Columns not used: {', '.join(ignored):.200}.")
        if not sheet.has("prompt"):
            say("There is no prompt column, so all pairs are taken to come from one and the same system.")
    posed = pose_questions(sheet, spec, task, points)
    demos = {one.prompt: len(one.demos) for one in posed}
    if alone := [prompt for prompt, count in demos.items() if not count]:
        say(f"{counted(len(alone), 'prompt')} without demos, such as '{alone[0]}': the answers show the prior alone.")
    if unasked := [prompt for prompt in sheet.labels("prompt").unique() if prompt and prompt not in demos]:
        say(f"{counted(len(unasked), 'prompt')} without a question, such as '{unasked[0]}': those rows are not used.")
    counts = {"prompt": len(demos), "demo": sum(demos.values()), "question": len(posed)}
    source = f"{table}: {', '.join(counted(count, noun) for noun, count in counts.items())}"
    return Assignment(
        table_job(model.predictor, posed, options), list(dict.fromkeys(one.question.task for one in posed)), source
    )


def own_store(model: FoundModel, home: Home, operators: int, workers: int | None) -> str:
    """The store that a model was trained on. A shipped model has none, so one is simulated from its config."""
    card = model.predictor.card
    if "data" not in card:
        raise InputError(f"{model.label} does not say what it was trained on. Give --data or --prompts.")
    if location := card["data"][0].get("location"):
        return location
    sizes = {
        "simulate.operators": round(operators / TEST_SHARE) + FEWEST_OPERATORS,
        "simulate.seed": card["config"]["simulate"]["seed"] + 1,
    }
    sizes["simulate.pairs"] = model.predictor.spec.architecture.max_demos + 1
    experiment = build_experiment(card["config"], sizes, model.label)
    folder = f"{experiment.name}-{fingerprint(experiment.data_settings())}-{operators}.zarr"
    return ensure_store(experiment, home.at("unseen", folder), workers).location


def from_store(model: FoundModel, data: str, task: str | None, operators: int, options: Options) -> Assignment:
    spec, card = model.predictor.spec, model.predictor.card
    check_task(spec, task)
    store = Store.open_complete(data, "Give --data a store, or --prompts a table.")
    if "config" in card:
        trained = build_experiment(card["config"], {}, model.label)
        if changes := differences(store.experiment.problem_settings(), trained.problem_settings()):
            say(f"The store holds another problem than the model was trained on: {'; '.join(changes[:3])}.")
        else:
            store = store.seen_as(trained)
    chosen = task or next(iter(spec.tasks))
    if not task and len(spec.tasks) > 1:
        say(f"Task: {chosen}. For another, use --task {' or '.join(list(spec.tasks)[1:])}.")
    held_out = HeldOut(store, spec, chosen, "test", options.seed, sweep=True)
    job = held_out_job(model.predictor, held_out, operators, options)
    source = (
        f"{counted(job.request.questions, 'test operator')} with {counted(held_out.demos, 'demo')} each, "
        f"from {store.location} (identity {store.identity})"
    )
    return Assignment(job, [chosen], source)


def sample(model: FoundModel, assignment: Assignment, location: str, workers: int | None) -> str:
    """Returns the report's location."""
    job, request = assignment.job, assignment.job.request
    say(f"Model: {model.label}.\nQuestions: {assignment.source}.")
    check_destination(location, job)
    with drafted(location, FILES) as draft:
        findings = write_answers(draft, job, job.run(workers, "Sampling"))
        if request.held_out and request.held_out.posterior:
            findings.draw_beside(request.held_out.posterior)
        metrics = findings.metrics()
        past = model.predictor.card.get("validation", {})
        validation = {name: figures for task in assignment.tasks for name, figures in past.get(task, {}).items()}
        verdict = judge(metrics, findings.doubts, validation, request.samples)
        about = {
            "genicon": importlib.metadata.version("genicon"),
            "created": now(),
            "model": model.label,
            "source": assignment.source,
            "tasks": assignment.tasks,
            "samples": request.samples,
            "seed": request.seed,
            "verdict": verdict.headline,
            **metrics,
        }
        (draft / METRICS).write_text(json.dumps(about, indent=1))
        (draft / REPORT).write_text(render_report(model.predictor, findings, verdict, about), encoding="utf-8")
    say("\n".join([verdict.headline, *verdict.details]))
    return f"{location}/{REPORT}"
