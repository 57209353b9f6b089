"""python -m pipeline.simulate CONF"""

import argparse
import sys

from genicon_models.errors import InputError
from pipeline.config.loading import load_experiment
from pipeline.config.mixtures import to_simulate
from pipeline.runtime.commands import Command, at_least, overrides
from pipeline.runtime.console import say
from pipeline.runtime.home import Home, lasting


def add_simulation_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("conf", metavar="CONF", help="a YAML file, or the name of a shipped one such as poisson_noisy")
    add("--operators", type=at_least(1), metavar="N", help="how many equations to draw")
    add("--pairs", type=at_least(1), metavar="J", help="how many solutions of each")
    add("--seed", type=at_least(0), metavar="S", help="the same seed gives the same values")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_simulation_arguments(parser)
    parser.add_argument("--out", metavar="STORE", help="folder or URL of the store (default: HOME/stores/NAME.zarr)")
    parser.add_argument("--preview", action="store_true", help="only draw a few operators, and estimate time and size")


def execute(arguments: argparse.Namespace) -> None:
    experiment = load_experiment(arguments.conf, overrides(arguments, "simulate", "operators", "pairs", "seed"))
    home = Home.resolve(arguments.home)
    parts = to_simulate(experiment)
    if arguments.out and parts != [experiment]:
        raise InputError("--out: a mixture has a store for each of its configs. Choose their place with --home.")
    if arguments.preview:
        from pipeline.stages.preview import preview

        for part in parts:
            print(preview(part, home, arguments.workers), flush=True)
        say("Next: the same command without --preview.")
        return

    from pipeline.stages.simulation import simulate

    for part in parts:
        location = lasting(arguments.out) if arguments.out else home.store(part.name)
        simulate(part, location, arguments.workers)
        print(location, flush=True)
    as_mixture = [arguments.conf, *(word for change in arguments.set for word in ("--set", change))]
    say(f"Next: {home.command('train', *(['--data', location] if parts == [experiment] else as_mixture))}")


COMMAND = Command("pipeline.simulate", "Simulate random equations into a Zarr store.", add_arguments, execute)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
