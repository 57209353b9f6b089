"""Stage one: simulate an experiment into a store."""

import time
from functools import partial

from genicon_models.errors import InputError
from pipeline.config.experiment import Experiment
from pipeline.equations.blocks import simulate_block
from pipeline.runtime.console import Progress, counted, say, size_in_words
from pipeline.runtime.home import filesystem, require_space
from pipeline.runtime.spreading import spread
from pipeline.store.reading import Store
from pipeline.store.writing import finish_store, plan_store, prepare_store, shard_writer


def simulate(experiment: Experiment, location: str, workers: int | None) -> Store:
    """Make the store, or finish, extend or repair one made from the same config."""
    existing, store = Store.open(location), plan_store(experiment, location)
    layout, pairs = store.layout, experiment.simulate.pairs
    files, path = filesystem(location)
    written = files.du(path) if existing else 0
    require_space(location, layout.operators * layout.operator_bytes - written, "Lower --operators or --pairs")
    # A trial finds impossible priors before anything is written, and compiles the solver once for all workers.
    try:
        simulate_block(experiment, 0)
    except InputError as error:
        raise InputError(f"{experiment.name}: {error}") from None
    say(
        f"{experiment.name}: {counted(layout.operators, 'operator')} × {counted(pairs, 'pair')}, "
        f"{size_in_words(layout.operators * layout.operator_bytes)} in {counted(layout.shards, 'shard')}, at {location}"
    )
    if existing:
        say("The store exists. Its shards are checked, and only missing or damaged ones are simulated.")

    prepare_store(store)
    started, simulated = time.monotonic(), 0
    with Progress("Simulating", layout.shards) as progress:
        results = spread(partial(shard_writer, store), range(layout.shards), layout.shards, workers)
        for done, operators in enumerate(results, start=1):
            simulated += operators * pairs
            progress.show(done, f"{simulated / (time.monotonic() - started):,.0f} solutions a second")
    finish_store(store)
    seconds = time.monotonic() - started
    say(
        f"Simulated {counted(simulated, 'solution')} in {seconds:.1f} s ({simulated / seconds:,.0f} a second)."
        if simulated
        else "Every shard is sound: nothing was simulated."
    )
    return store
