"""genicon template MODEL"""

import argparse
import csv
import sys
from pathlib import Path

from genicon_models.errors import InputError
from pipeline.runtime.commands import Command
from pipeline.runtime.console import say
from pipeline.runtime.home import Home


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="NAME, models:/NAME/3, pretrained:NAME or a folder")
    add("--task", metavar="NAME", help="only this task's columns")
    add("--out", type=Path, metavar="FILE", help="a .csv or .xlsx file (default: print it)")


def execute(arguments: argparse.Namespace) -> None:
    if (out := arguments.out) and (
        out.exists() or out.suffix.lower() not in (".csv", ".xlsx") or not out.parent.is_dir()
    ):
        raise InputError(f"--out {out}: name a new file that ends in .csv or .xlsx, in a folder that exists.")

    from genicon_models.prompts import check_task
    from pipeline.registry.models import find_model

    model = find_model(arguments.model, Home.resolve(arguments.home)).predictor
    check_task(spec := model.spec, arguments.task)
    tasks = [spec.tasks[arguments.task]] if arguments.task else list(spec.tasks.values())
    variables = {name: spec.variables[name] for task in tasks for name in task.variables}
    axes = {axis.name: axis for variable in variables.values() for axis in variable.axes}
    header = ["pair", "role", *axes, *variables]
    if out and out.suffix.lower() == ".xlsx":
        from openpyxl import Workbook

        (book := Workbook()).worksheets[0].append(header)
        book.save(out)
    elif out:
        with out.open("x", encoding="utf-8", newline="") as file:
            csv.writer(file).writerow(header)
    else:
        print(",".join(header), flush=True)

    ranges = {name: (ends["from"], ends["to"]) for name, ends in model.card.get("ranges", {}).items()}
    ranges |= {name: axis.domain for name, axis in axes.items()}
    notes = {
        "pair": "the name of the run or subject, on each of its rows",
        "role": "empty, or `question` for a half-finished run",
    }
    for name in header[2:]:
        parts = [f"in {model.units[name]}"] if name in model.units else []
        parts += ["from {:g} to {:g}".format(*ranges[name])] if name in ranges else []
        parts += ["one value for each pair"] if name in variables and not variables[name].axes else []
        notes[name] = ", ".join(parts) or "a number"
    say("\n".join(["Give one row for each reading.", *(f"  {name}: {note}" for name, note in notes.items())]))
    say(f"Leave {' or '.join(' and '.join(task.qoi) for task in tasks)} empty in a pair that is to be predicted.")
    if out:
        print(out, flush=True)


COMMAND = Command("pipeline.template", "Write an empty table for a model, to fill in.", add_arguments, execute)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
