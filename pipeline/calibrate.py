"""genicon calibrate MODEL"""

import argparse
import sys

from genicon_models.errors import InputError
from pipeline.config.experiment import check_label
from pipeline.runtime.commands import Command, at_least
from pipeline.runtime.console import say
from pipeline.runtime.home import Home

OPERATORS = 500


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", nargs="?", metavar="MODEL", help="NAME, pretrained:NAME or a folder (default: the name trained last)")
    add("--data", metavar="STORE", help="its validation operators are used (default: the model's store)")
    add("--operators", type=at_least(1), default=OPERATORS, metavar="N", help=f"at most so many (default: {OPERATORS})")
    add("--name", help="the name to register (default: the model's, as a new version)")


def execute(arguments: argparse.Namespace) -> None:
    if arguments.set:
        raise InputError("--set: a trained model's settings are fixed.")
    home, name = Home.resolve(arguments.home), arguments.name and check_label(arguments.name)

    from pipeline.registry.models import find_model

    model = find_model(arguments.model, home)
    if not model.predictor.spec.architecture.generative:
        raise InputError(f"{model.label} is an ICON, which has no error bars to calibrate.")

    from pipeline.stages.recalibration import recalibrate
    from pipeline.stages.sampling import own_stores

    data = [arguments.data] if arguments.data else own_stores(model, home, arguments.operators, arguments.workers)
    registered = recalibrate(model, data, arguments.operators, name, home)
    print(registered.folder, flush=True)
    command = home.command("batch_sample", "--model", registered.folder, *["--data", data[0]] * (len(data) == 1))
    say(f"To test it on other operators: {command}")


COMMAND = Command(
    "pipeline.calibrate",
    "Widen or narrow a model's bands until they hold on held-out operators.",
    add_arguments,
    execute,
)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
