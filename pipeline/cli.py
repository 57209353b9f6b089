"""The `genicon` console script."""

import argparse
import io
import json
import sys
import textwrap

from genicon_models.shipped import DESCRIPTION, PREFIX, shipped_models
from pipeline import batch_sample, calibrate, import_data, reproduce, run, simulate, template, train
from pipeline.config.loading import load_experiment, shipped_configs
from pipeline.config.schema import schema_text
from pipeline.runtime.console import say

COMMANDS = {
    "run": run.COMMAND,
    "simulate": simulate.COMMAND,
    "train": train.COMMAND,
    "batch-sample": batch_sample.COMMAND,
    "template": template.COMMAND,
    "import": import_data.COMMAND,
    "calibrate": calibrate.COMMAND,
    "reproduce": reproduce.COMMAND,
}


def list_configs(arguments: argparse.Namespace) -> None:
    shipped = shipped_configs()
    if arguments.name:
        # A copy takes its name from its own file, so that it shares no store or model with the original.
        path = shipped[arguments.name]
        text = path.read_text(encoding="utf-8").replace(f"name: {path.stem}\n", "")
        sys.stdout.write(text.replace("$schema=schema.json", f"$schema={path.with_name('schema.json')}"))
        return
    width = max(map(len, shipped)) + 2
    lines = [
        textwrap.fill(
            load_experiment(str(path)).description, 120, initial_indent=f"{name:{width}}", subsequent_indent=" " * width
        )
        + "\n"
        for name, path in shipped.items()
    ]
    sys.stdout.write("".join(lines))
    say("To start a config from one of these: genicon list NAME > mine.yaml")


def list_models(arguments: argparse.Namespace) -> None:
    cards = {name: json.loads((folder / DESCRIPTION).read_bytes())["card"] for name, folder in shipped_models().items()}
    if arguments.name:
        sys.stdout.write(json.dumps(cards[arguments.name], indent=1, ensure_ascii=False) + "\n")
        return
    lines = []
    for name, card in cards.items():
        tasks = [card["config"]["tasks"][task] for task in card["validation"]]
        mappings = "; ".join(f"{', '.join(task['condition'])} → {', '.join(task['qoi'])}" for task in tasks)
        ranges = (
            f", for {key} from {axis['from']:g} to {axis['to']:g}" for key, axis in card["config"]["grid"].items()
        )
        lines.append(f"{PREFIX}{name:{max(map(len, cards)) + 2}}{mappings}{''.join(ranges)}\n")
    sys.stdout.write("".join(lines))
    say("For a model's card: genicon models NAME")


def main() -> int:
    if sys.argv[1:] and (verb := sys.argv[1]) in COMMANDS:
        return COMMANDS[verb].main(sys.argv[2:], f"genicon {verb}")
    parser = argparse.ArgumentParser(
        prog="genicon", description="Predictions with honest error bars from a few example solutions."
    )
    verbs = parser.add_subparsers(metavar="COMMAND", required=True)
    for name, command in COMMANDS.items():
        verbs.add_parser(name, help=command.summary)
    listing = verbs.add_parser("list", help="Show the shipped configs, or print one.")
    listing.add_argument("name", nargs="?", choices=shipped_configs(), metavar="NAME", help="print this config")
    listing.set_defaults(execute=list_configs)
    models = verbs.add_parser("models", help="Show the shipped models, or print one's card.")
    models.add_argument(
        "name", nargs="?", type=lambda name: name.removeprefix(PREFIX), choices=shipped_models(), metavar="NAME"
    )
    models.set_defaults(execute=list_models)
    schema = verbs.add_parser("schema", help="Print the JSON Schema of a config, for editors.")
    schema.set_defaults(execute=lambda _: sys.stdout.write(schema_text()))
    arguments = parser.parse_args(sys.argv[1:] or ["--help"])
    # What these print is meant to be saved as a file, whatever the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    arguments.execute(arguments)
    return 0
