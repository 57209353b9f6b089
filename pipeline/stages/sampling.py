"""Stage three: answer a prompt table or held-out operators, and write the files and the report."""

import hashlib
import importlib.metadata
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from genicon_models.errors import InputError
from genicon_models.prompts import check_task
from pipeline.config.experiment import differences, fingerprint
from pipeline.config.loading import build_experiment
from pipeline.registry.models import FoundModel
from pipeline.report.page import render_report
from pipeline.report.verdict import judge, quoted
from pipeline.runtime.console import counted, now, say
from pipeline.runtime.home import Home
from pipeline.runtime.nodes import require_readable
from pipeline.sampling.drafts import drafted
from pipeline.sampling.held_out import HeldOut
from pipeline.sampling.jobs import BatchJob, Options, held_out_job, table_job
from pipeline.sampling.output import FILES, METRICS, REPORT, check_destination, write_answers
from pipeline.sampling.parts import resumed
from pipeline.stages.simulation import ensure_store
from pipeline.stages.widening import widening_advice
from pipeline.store.layout import FEWEST_OPERATORS, TEST_SHARE
from pipeline.store.reading import DESCRIPTION, Store
from pipeline.tables.blocks import in_blocks
from pipeline.tables.cells import Sheet
from pipeline.tables.census import Census
from pipeline.tables.files import table_file
from pipeline.tables.layouts import Layout
from pipeline.tables.prompts import Posed, parse_points, pose_left_out, pose_questions
from pipeline.tables.rows import OutsideDomainError


@dataclass(frozen=True)
class Assignment:
    job: BatchJob
    tasks: Sequence[str]
    source: str
    remarks: Sequence[str] = ()


def from_table(
    model: FoundModel, table: str, layout: Layout, at: Sequence[str], leave_one_out: bool, options: Options
) -> Assignment:
    spec, task = model.predictor.spec, layout.task
    points, options = parse_points(at, spec), replace(options, noise_free=options.noise_free and not leave_one_out)

    def assign(sheets: Iterable[Sheet]) -> Assignment:
        census = Census(spec)

        def pose(sheet: Sheet) -> list[Posed]:
            census.note_columns(sheet := layout.standard(sheet))
            posed = pose_left_out(sheet, spec, task) if leave_one_out else pose_questions(sheet, spec, task, points)
            census.count(sheet, posed)
            return posed

        try:
            source = [digest, task, at, layout.naming.chosen, layout.given, leave_one_out]
            job = table_job(model.predictor, map(pose, sheets), source, options)
        finally:
            remarks[:] = census.remarks()
        return Assignment(job, list(census.tasks), f"{table}: {census}", remarks)

    with table_file(table) as file, file.open("rb") as content:
        digest, remarks = hashlib.file_digest(content, "sha256").hexdigest(), list[str]()
        try:
            return in_blocks(file, table, layout.naming, assign)
        except OutsideDomainError as error:
            raise InputError(f"{error}{widening_advice(model, error.coordinate, error.extent)}") from None
        finally:
            for remark in remarks:
                say(remark)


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


def open_for(model: FoundModel, data: str) -> Store:
    """Under the model's own views and tasks, if it holds the model's problem."""
    store, card = Store.open_complete(data, "Give --data a store, or --prompts a table."), model.predictor.card
    if "config" in card:
        trained = build_experiment(card["config"], {}, model.label)
        if changes := differences(store.experiment.problem_settings(), trained.problem_settings()):
            say(f"The store holds another problem than the model was trained on: {'; '.join(changes[:3])}.")
        else:
            store = store.seen_as(trained)
    return store


def from_store(model: FoundModel, data: str, task: str | None, operators: int, options: Options) -> Assignment:
    check_task(spec := model.predictor.spec, task)
    store = open_for(model, data)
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
    if request.held_out:
        require_readable(request.held_out.store.location, f"{request.held_out.store.location}/{DESCRIPTION}")
    with drafted(location, FILES) as draft:
        findings = write_answers(draft, job, resumed(job, location, workers))
        if request.held_out and request.held_out.posterior:
            findings.draw_beside(request.held_out.posterior)
        metrics = findings.metrics()
        past = model.predictor.card.get("validation", {})
        validation = {name: figures for task in assignment.tasks for name, figures in past.get(task, {}).items()}
        verdict = judge(metrics, findings.doubts, validation, request.samples, own_pairs=not request.held_out)
        about = {
            "genicon": importlib.metadata.version("genicon"),
            "created": now(),
            "model": model.label,
            "source": assignment.source,
            "tasks": assignment.tasks,
            "samples": request.samples,
            "seed": request.seed,
            "noise_free": request.noise_free,
            "remarks": assignment.remarks,
            "verdict": verdict.headline,
            **metrics,
        }
        (draft / METRICS).write_text(json.dumps(about, indent=1))
        (draft / REPORT).write_text(render_report(model.predictor, findings, verdict, about), encoding="utf-8")
    say("\n".join([verdict.headline, *verdict.details, *([] if findings.scores else quoted(findings.observables))]))
    return f"{location}/{REPORT}"
