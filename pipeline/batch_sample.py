"""python -m pipeline.batch_sample"""

import argparse
import sys
from dataclasses import replace

from genicon_models.errors import InputError
from pipeline.config.loading import report_settings
from pipeline.runtime.commands import Command, at_least, overrides
from pipeline.runtime.console import say
from pipeline.runtime.home import Home, lasting
from pipeline.runtime.nodes import require_shared


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", help="NAME, models:/NAME/3, pretrained:NAME or a folder (default: the name trained last)")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--prompts", metavar="TABLE", help="a CSV, Excel or Parquet table of demos and questions")
    source.add_argument("--data", metavar="STORE", help="ask about its held-out operators (default: the model's store)")
    add("--task", metavar="NAME", help="which of the model's tasks to answer")
    add("--columns", action="append", default=[], metavar="Time=t,Subject=pair", help="the table's names for ours")
    add("--given", action="append", default=[], metavar="ambient=21", help="a value that all the table's pairs share")
    add(
        "--leave-one-out", action="store_true", help="score the model on the table's complete pairs, each from the rest"
    )
    add("--noise-free", action="store_true", default=None, help="predict the solution, and not its next measurement")
    add("--at", action="append", default=[], metavar="x=0:1:0.1", help="answer a table's questions at these points")
    add("--rollout", type=at_least(1), metavar="STEPS", help="carry each sample forward for this many steps")
    add("--exceed", action="append", default=[], metavar="'max(u)>85'", help="a chance or a quantity to work out")
    add("--operators", type=at_least(1), metavar="N", help="at most this many held-out operators (default: 1000)")
    add("--samples", type=at_least(1), metavar="N", help="for each question (default: 256)")
    add("--keep-samples", type=at_least(1), metavar="N", help="how many go to samples.zarr (default: up to 1 GB)")
    add("--seed", type=at_least(0), metavar="S", help="the same seed gives the same samples")
    add("--out", metavar="DIR", help="folder or URL for the results (default: a new one in HOME/reports)")


def execute(arguments: argparse.Namespace) -> None:
    home, changes = (
        Home.resolve(arguments.home),
        overrides(arguments, "report", "operators", "samples", "seed", "noise_free"),
    )
    report_settings({}, changes)
    for option in ("at", "noise_free", "columns", "given", "leave_one_out"):
        flag = f"--{option.replace('_', '-')}"
        if getattr(arguments, option) and not arguments.prompts:
            raise InputError(f"{flag} is about a table. Give --prompts too.")
        if getattr(arguments, option) and option in ("at", "noise_free") and arguments.leave_one_out:
            raise InputError(f"--leave-one-out predicts the table's own measurements, so it takes no {flag}.")
    if arguments.rollout and arguments.leave_one_out:
        raise InputError("--leave-one-out predicts the table's own measurements, so it takes no --rollout.")

    out = arguments.out and lasting(arguments.out)
    if not out:
        require_shared(home.root)

    from pipeline.registry.models import find_model

    model = find_model(arguments.model, home)
    settings = report_settings(model.predictor.card.get("config", {}), changes)

    from pipeline.sampling.jobs import Options
    from pipeline.stages.sampling import from_store, from_table, own_stores, sample
    from pipeline.tables.layouts import Layout

    rollout = model.predictor.plan_rollout(arguments.rollout, settings.samples) if arguments.rollout else None
    options = replace(
        Options.of(settings), keep_samples=arguments.keep_samples, exceed=arguments.exceed, rollout=rollout
    )
    if arguments.prompts:
        layout = Layout.of(model.predictor, arguments.task, arguments.columns, arguments.given)
        assignment = from_table(model, arguments.prompts, layout, arguments.at, arguments.leave_one_out, options)
    else:
        data = (
            [arguments.data]
            if arguments.data
            else own_stores(model, home, settings.operators, arguments.workers, options.steps)
        )
        assignment = from_store(model, data, arguments.task, settings.operators, options)
    location = out or home.new_report(model.predictor.card.get("name", "model"), assignment.job.identity)
    print(sample(model, assignment, location, arguments.workers), flush=True)
    if not arguments.prompts:
        suggest_a_table(home, model.label)


def suggest_a_table(home: Home, model: str) -> None:
    command = home.command("batch_sample", "--model", model, "--prompts", "TABLE.csv")
    say(f"Next, with your own measurements: {command}")


COMMAND = Command(
    "pipeline.batch_sample", "Answer a prompt table, or held-out operators, and write a report.", add_arguments, execute
)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
