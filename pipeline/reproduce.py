"""python -m pipeline.reproduce"""

import argparse
import sys

from genicon_models.errors import InputError, suggest
from pipeline.reproduction.recipes import RECIPES
from pipeline.runtime.commands import Command, at_least
from pipeline.runtime.home import Home, lasting
from pipeline.train import add_device_argument

MOST_OPERATORS = 20_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--train", nargs="*", metavar="MODEL", help="train these models anew, or all of them, and use those")
    add("--operators", type=at_least(1), default=1000, metavar="N", help="for each experiment (default: 1000)")
    add("--seed", type=at_least(0), default=2027, metavar="S", help="of the operators and the samples")
    add("--out", metavar="DIR", help="folder or URL for the results (default: a new one in HOME/reports)")
    add_device_argument(parser)


def execute(arguments: argparse.Namespace) -> None:
    if arguments.set:
        raise InputError("--set: the paper's experiments have fixed settings. To vary one, use `genicon run`.")
    if arguments.operators > MOST_OPERATORS or arguments.seed >= 2**63:
        raise InputError(f"Ask for at most {MOST_OPERATORS:,} operators, and a seed below 2^63.")
    retrained = list(dict.fromkeys(RECIPES if arguments.train == [] else arguments.train or ()))
    if unknown := [name for name in retrained if name not in RECIPES]:
        raise InputError(f"--train: there is no model '{unknown[0]}'. {suggest(unknown[0], RECIPES)}")
    home = Home.resolve(arguments.home)
    location = lasting(arguments.out or home.new_report("reproduction"))

    from pipeline.reproduction.paper import MODELS, PAGE, RESULTS, gather_models, write_reproduction
    from pipeline.sampling.drafts import drafted, require_replaceable

    written = [RESULTS, *[MODELS] * bool(retrained), PAGE]
    require_replaceable(location, written)
    with drafted(location, written) as draft:
        sources = gather_models(retrained, home, draft / MODELS, arguments.workers, arguments.device)
        write_reproduction(sources, arguments.operators, arguments.seed, draft)
    print(f"{location}/{PAGE}", flush=True)


COMMAND = Command(
    "pipeline.reproduce",
    "Rerun the paper's experiments, beside its figures and the exact answers.",
    add_arguments,
    execute,
)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
