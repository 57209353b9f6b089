"""python -m pipeline.train [CONF]"""

import argparse
import sys
from dataclasses import replace

from genicon_models.errors import InputError
from pipeline.config.loading import build_experiment, load_experiment
from pipeline.runtime.commands import Command, at_least, overrides
from pipeline.runtime.console import say
from pipeline.runtime.home import Home


def add_training_arguments(parser: argparse.ArgumentParser) -> None:
    budget = parser.add_mutually_exclusive_group()
    budget.add_argument("--minutes", type=float, metavar="M", help="train for this long")
    budget.add_argument("--steps", type=at_least(1), metavar="N", help="train for this many steps, repeatably")
    add = parser.add_argument
    add("--model", choices=["genicon", "icon"], help="genicon samples the answer (default); icon gives its mean")
    add("--task", metavar="NAME", help="learn only this task (default: all of the config's)")
    add("--name", help="the name to register (default: the config's)")
    add_device_argument(parser)


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    choices = ["auto", "cpu", "cuda"]
    parser.add_argument("--device", choices=choices, default="auto", help="default: GPUs where there are any")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("conf", nargs="?", metavar="CONF", help="a YAML file or a shipped name (default: the store's)")
    parser.add_argument("--data", action="append", default=[], metavar="STORE", help="default: CONF's, or the newest")
    parser.add_argument("--from", dest="start", metavar="MODEL", help="fine-tune this model, on its own tasks")
    add_training_arguments(parser)


def execute(arguments: argparse.Namespace) -> None:
    home, changes = Home.resolve(arguments.home), overrides(arguments, "train", "minutes", "steps", "model")
    experiment = load_experiment(arguments.conf, changes) if arguments.conf else None

    from pipeline.stages.inputs import Lesson, find_stores

    stores = find_stores(home, arguments.data, experiment, arguments.conf)
    experiment = experiment or build_experiment(stores[0].experiment.settings(), changes, stores[0].location)
    lesson = Lesson.of(experiment, stores, arguments.task, arguments.name)
    if arguments.start:
        from pipeline.registry.models import find_model
        from pipeline.stages.fine_tuning import start_from

        found = find_model(arguments.start, home)
        fixed = {f"train.{key}" for key in ("model", "network", "width", "depth", "patches", "exact_demos")}
        if clashing := sorted(fixed & changes.keys()):
            raise InputError(f"--from keeps the model's own network, so {clashing[0]} cannot be set.")
        lesson = replace(lesson, tasks=list(found.predictor.spec.tasks), start=start_from(found, lesson))

    from pipeline.stages.training import train

    registered = train(lesson, home, arguments.workers, arguments.device)
    print(registered.folder, flush=True)
    say(f"Next: {home.command('batch_sample', '--model', f'models:/{lesson.name}/{registered.version}')}")


COMMAND = Command("pipeline.train", "Train an in-context operator network, and register it.", add_arguments, execute)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
