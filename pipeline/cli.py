"""The `genicon` console script."""

import argparse
import sys

from pipeline import batch_sample, run, simulate, train

COMMANDS = {
    "run": run.COMMAND,
    "simulate": simulate.COMMAND,
    "train": train.COMMAND,
    "batch-sample": batch_sample.COMMAND,
}


def main() -> int:
    verb, *rest = sys.argv[1:] or ["--help"]
    if verb not in COMMANDS:
        parser = argparse.ArgumentParser(
            prog="genicon", description="Predictions with honest error bars from a few example solutions."
        )
        verbs = parser.add_subparsers(metavar="COMMAND", required=True)
        for name, command in COMMANDS.items():
            verbs.add_parser(name, help=command.summary)
        parser.parse_args([verb])
    return COMMANDS[verb].main(rest, f"genicon {verb}")
