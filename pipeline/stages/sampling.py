"""Stage three: answer a prompt table or held-out operators, and write the files and the report."""

import hashlib
import importlib.metadata
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from genicon_models.errors import InputError
from genicon_models.prompts import check_task
from pipeline.config.experiment import Experiment, differences, fingerprint
from pipeline.config.loading import build_experiment
from pipeline.config.mixtures import members_of, to_simulate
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
from pipeline.stages.inputs import stores_of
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

# Of a store that is simulated to score a rollout. Later steps go without their truth.
MOST_FRAMES = 64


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


def own_stores(model: FoundModel, home: Home, operators: int, workers: int | None, steps: int = 1) -> list[str]:
    """Those that a model was trained on. A shipped model has none, so they are simulated from its config.

    Those have frames enough for a rollout of so many `steps`.
    """
    card = model.predictor.card
    if "data" not in card:
        raise InputError(f"{model.label} does not say what it was trained on. Give --data or --prompts.")
    if "location" in card["data"][0]:
        return [data["location"] for data in card["data"]]
    changes = {
        "simulate.operators": round(-(-operators // len(card["data"])) / TEST_SHARE) + FEWEST_OPERATORS,
        "simulate.seed": card["config"]["simulate"]["seed"] + 1,
        "simulate.pairs": (pairs := model.predictor.spec.architecture.max_demos + 1),
    }
    experiment = build_experiment(card["config"], changes, model.label)
    if steps > 1:
        experiment = build_experiment(card["config"], changes | _more_frames(experiment, pairs, steps), model.label)
    return [
        ensure_store(
            part, home.at("unseen", f"{part.name}-{fingerprint(part.data_settings())}-{operators}.zarr"), workers
        ).location
        for part in to_simulate(experiment)
    ]


def _more_frames(experiment: Experiment, pairs: int, steps: int) -> dict[str, Any]:
    frames = [frame for view in experiment.views.values() for frame in view.frame.items()]
    (along, _), lag = frames[0], max(offset for _, offset in frames)
    axis = experiment.grid[along]
    points = min(MOST_FRAMES, min(pairs, axis.points - lag) + lag * steps)
    grid = {"from": axis.start, "to": axis.start + (points - 1) * axis.spacing, "points": points}
    return {f"grid.{along}": grid} if points > axis.points else {}


def open_for(model: FoundModel, data: Sequence[str]) -> list[Store]:
    """The first store, under the model's own views and tasks if it holds its problem. For a mixture, each member's."""
    card, mend = model.predictor.card, "Give --data a store, or --prompts a table."
    if "config" not in card:
        return [Store.open_complete(data[0], mend)]
    members = members_of(trained := build_experiment(card["config"], {}, model.label))
    stores = [Store.open_complete(one, mend) for one in dict.fromkeys(data if members else data[:1])]
    seen = [store for member in members for store in stores_of(member, stores)[:1]] or stores
    for index, store in enumerate(seen):
        expected = store.member.family if store.member else trained
        if changes := differences(store.experiment.problem_settings(), expected.problem_settings()):
            say(f"The store holds another problem than the model was trained on: {'; '.join(changes[:3])}.")
        elif not store.member:
            seen[index] = store.seen_as(trained)
    return seen


def from_store(
    model: FoundModel, data: Sequence[str], task: str | None, operators: int, options: Options
) -> Assignment:
    check_task(spec := model.predictor.spec, task)
    stores = open_for(model, data)
    chosen = task or next(iter(spec.tasks))
    if not task and len(spec.tasks) > 1:
        say(f"Task: {chosen}. For another, use --task {' or '.join(list(spec.tasks)[1:])}.")
    held_out = HeldOut(stores, spec, chosen, "test", options.seed, sweep=True, rollout=options.rollout)
    job = held_out_job(model.predictor, held_out, operators, options)
    places = dict.fromkeys(f"{store.location} (identity {store.identity})" for store in stores)
    source = (
        f"{counted(job.request.questions, 'test operator')} with {counted(held_out.demos, 'demo')} each, "
        f"from {', '.join(places)}"
    )
    return Assignment(job, [chosen], source)


def sample(model: FoundModel, assignment: Assignment, location: str, workers: int | None) -> str:
    """Returns the report's location."""
    job, request = assignment.job, assignment.job.request
    say(f"Model: {model.label}.\nQuestions: {assignment.source}.")
    check_destination(location, job)
    for store in request.held_out.stores if request.held_out else ():
        require_readable(store.location, f"{store.location}/{DESCRIPTION}")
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
            "rollout": request.rollout and request.steps,
            "noise_free": request.noise_free,
            "remarks": assignment.remarks,
            "verdict": verdict.headline,
            **metrics,
        }
        (draft / METRICS).write_text(json.dumps(about, indent=1))
        (draft / REPORT).write_text(render_report(model.predictor, findings, verdict, about), encoding="utf-8")
    say("\n".join([verdict.headline, *verdict.details, *([] if findings.scores else quoted(findings.observables))]))
    return f"{location}/{REPORT}"
