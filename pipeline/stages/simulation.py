"""Stage one: simulate an experiment into a store."""

import time
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np

from genicon_models.errors import InputError
from pipeline.config.equations import PythonFunction
from pipeline.config.experiment import Experiment
from pipeline.equations.blocks import Block, is_thread_safe, one_blas_thread
from pipeline.equations.redraws import Redraws
from pipeline.runtime.claims import claimed
from pipeline.runtime.cluster import is_connected
from pipeline.runtime.console import Progress, counted, say, size_in_words
from pipeline.runtime.home import require_space
from pipeline.runtime.nodes import require_shared
from pipeline.runtime.spreading import spread
from pipeline.runtime.storage import sizes_under
from pipeline.stages.trial import require_few_redraws, try_out
from pipeline.store.reading import DamagedShardError, Store
from pipeline.store.writing import LOCK, discard_store, finish_store, plan_store, prepare_store, shard_writer

DISPENSABLE_SECONDS = 60


def simulate(experiment: Experiment, location: str, workers: int | None) -> Store:
    """Make the store, or finish, extend or repair one made from the same config."""
    layout = plan_store(experiment, location).layout
    written = sum(sizes_under(location).values())
    require_space(location, layout.operators * layout.operator_bytes - written, "Lower --operators or --pairs")
    trial = try_out(layout.experiment)
    require_shared(location)
    is_new = not Path(location).exists()
    try:
        with claimed(f"{location}/{LOCK}", location):
            return _fill(experiment, location, trial.blocks[0], workers)
    except InputError:
        if is_new:
            with suppress(OSError):
                Path(location).rmdir()
        raise


def _fill(experiment: Experiment, location: str, first: Block, workers: int | None) -> Store:
    # Planned again, since whoever held the store before may have changed it.
    existing, store = Store.open(location), plan_store(experiment, location)
    layout, pairs = store.layout, experiment.simulate.pairs
    if existing and isinstance(experiment.equation, PythonFunction):
        _require_same_values(existing, first)
    say(
        f"{experiment.name}: {counted(layout.operators, 'operator')} × {counted(pairs, 'pair')}, "
        f"{size_in_words(layout.operators * layout.operator_bytes)} in {counted(layout.shards, 'shard')}, at {location}"
    )
    if existing:
        say("The store exists. Its shards are checked, and only missing or damaged ones are simulated.")

    prepare_store(store)
    started = time.monotonic()
    try:
        simulated, redraws = _write_shards(store, workers)
    except InputError:
        # The config needs mending, and a stub of its store would stand in the way. Ray may still be writing.
        if not existing and time.monotonic() - started < DISPENSABLE_SECONDS and not is_connected():
            discard_store(location)
        raise
    finish_store(store, redraws)
    seconds = time.monotonic() - started
    say(
        f"Simulated {counted(simulated, 'solution')} in {seconds:.1f} s ({simulated / seconds:,.0f} a second)."
        if simulated
        else "Every shard is sound: nothing was simulated."
    )
    if redraws.blew_up:
        say(str(redraws))
    return store


def ensure_store(experiment: Experiment, location: str, workers: int | None) -> Store:
    """As `simulate`, but a complete store is taken on trust."""
    existing = Store.open(location)
    if existing and existing.completed_at() and existing.identity == plan_store(experiment, location).identity:
        say(f"Already simulated: {location}")
        return existing
    return simulate(experiment, location, workers)


def _write_shards(store: Store, workers: int | None) -> tuple[int, Redraws]:
    """Returns how many solutions had to be simulated, and the counts of the whole store."""
    shards, started, simulated, redraws = store.layout.shards, time.monotonic(), 0, Redraws()
    results = spread(
        partial(shard_writer, store), range(shards), shards, workers, threaded=is_thread_safe(store.experiment)
    )
    with Progress("Simulating", shards) as progress, one_blas_thread(), closing(results):
        for done, (counts, is_new) in enumerate(results, start=1):
            simulated, redraws = simulated + counts.solutions * is_new, redraws + counts
            require_few_redraws(store.experiment, redraws)
            progress.show(done, f"{simulated / (time.monotonic() - started):,.0f} solutions a second")
    return simulated, redraws


def _require_same_values(existing: Store, first: Block) -> None:
    """A function may rest on a package or a data file, which can change while the config does not."""
    with suppress(DamagedShardError):
        for name, stored in existing.read(0, first.arrays).items():
            count = min(len(stored), len(first.arrays[name]))
            tolerance = 1e-3 * np.nanmax(np.abs(stored))
            if not np.allclose(stored[:count], first.arrays[name][:count], rtol=0, atol=tolerance, equal_nan=True):
                raise InputError(
                    f"The function now gives other values of {name} than {existing.location} holds. It is left as it "
                    "is. Use --set name=NEW; or, if the function is random, draw from its parameter `rng`."
                )
