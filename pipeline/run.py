"""python -m pipeline.run CONF"""

import argparse
import sys

from pipeline.batch_sample import suggest_a_table
from pipeline.config.loading import load_experiment
from pipeline.runtime.commands import Command, overrides
from pipeline.runtime.home import Home
from pipeline.simulate import add_simulation_arguments
from pipeline.train import add_training_arguments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_simulation_arguments(parser)
    add_training_arguments(parser)


def execute(arguments: argparse.Namespace) -> None:
    changes = overrides(arguments, "simulate", "operators", "pairs", "seed") | overrides(
        arguments, "train", "minutes", "steps", "model"
    )
    experiment, home = load_experiment(arguments.conf, changes), Home.resolve(arguments.home)

    from pipeline.stages.whole import run_stages

    report, model = run_stages(experiment, home, arguments.task, arguments.name, arguments.workers, arguments.device)
    print(report, flush=True)
    suggest_a_table(home, model)


COMMAND = Command("pipeline.run", "Simulate, train and report. Finished stages are not redone.", add_arguments, execute)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
