"""genicon import FILE..."""

import argparse
import re
import sys
from pathlib import Path

from genicon_models.errors import InputError
from pipeline.config.loading import build_experiment
from pipeline.runtime.commands import Command, at_least, overrides
from pipeline.runtime.console import say
from pipeline.runtime.home import Home, lasting


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def _axes(text: str) -> tuple[str, list[str]]:
    if not (found := re.fullmatch(r"([^=]+)=(\w+(,\w+)*)", text)):
        raise argparse.ArgumentTypeError(f"write it as u=t,x, not '{text}'")
    return found[1], _names(found[2])


def _strides(text: str) -> list[tuple[str, int]]:
    if not re.fullmatch(r"(\w+=[1-9][0-9]*(,|$))+", text):
        raise argparse.ArgumentTypeError(f"write it as x=4,t=10, not '{text}'")
    return [(name, int(step)) for name, step in re.findall(r"(\w+)=([0-9]+)", text)]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("files", nargs="+", metavar="FILE", help=".npz, .npy, .h5 or .hdf5 files, or tables")
    add("--name", help="of the store and of its model (default: the first file's)")
    add("--out", metavar="STORE", help="folder or URL of the store (default: HOME/stores/NAME.zarr)")
    add("--condition", action="extend", type=_names, default=[], metavar="k,f", help="default: all but the QoI")
    add(
        "--qoi", action="extend", type=_names, default=[], metavar="u", help="what to predict (default: u, or the last)"
    )
    add("--like", metavar="MODEL", help="take this model's grid, tasks and units, so that it can be fine-tuned")
    add("--columns", action="append", default=[], metavar="Time=t,Rig=prompt", help="the data's names for ours")
    add("--axes", action="append", type=_axes, default=[], metavar="u=t,x", help="an array's coordinates, in order")
    add("--every", action="extend", type=_strides, default=[], metavar="x=4", help="keep one point in so many")
    add("--periodic", action="extend", type=_names, default=[], metavar="x", help="a coordinate that wraps around")
    add("--pairs", type=at_least(1), metavar="J", help="for each operator of the store (default: the fewest of any)")


def execute(arguments: argparse.Namespace) -> None:
    home, changes = Home.resolve(arguments.home), overrides(arguments, "")
    name = arguments.name or changes.get("name") or re.sub(r"[\W_]+", "_", Path(arguments.files[0]).stem).strip("_")
    location = lasting(arguments.out) if arguments.out else home.store(name)
    if arguments.like and (arguments.condition or arguments.qoi):
        raise InputError("--like takes the model's tasks, so leave out --condition and --qoi.")

    from pipeline.stages.importing import Request, import_data
    from pipeline.store.views import Views

    like = None
    if arguments.like:
        from pipeline.registry.models import find_model

        model = find_model(arguments.like, home).predictor
        like = Views(build_experiment(model.card.get("config", {}), {}, arguments.like), list(model.spec.tasks))
    plain = {key: getattr(arguments, key) for key in ("files", "condition", "qoi", "columns", "periodic", "pairs")}
    axes, every = dict(arguments.axes), dict(arguments.every)
    import_data(Request(name=name, axes=axes, every=every, like=like, changes=changes, **plain), location)
    print(location, flush=True)
    say(f"Next: {home.command('train', '--data', location, *['--from', arguments.like] * bool(like))}")


COMMAND = Command("pipeline.import_data", "Put a data set of your own into a store.", add_arguments, execute)

if __name__ == "__main__":
    sys.exit(COMMAND.main())
