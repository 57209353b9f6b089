"""`simulate --preview`: a few operators, and what the whole store would take. Ray is not started."""

import time

import numpy as np

from pipeline.config.experiment import Experiment
from pipeline.equations.blocks import block_size, is_thread_safe, simulate_block
from pipeline.report.preview import OPERATORS_DRAWN, preview_figure
from pipeline.runtime.console import counted, say, size_in_words
from pipeline.runtime.home import Home
from pipeline.runtime.spreading import expected_seconds
from pipeline.runtime.storage import write_bytes
from pipeline.stages.trial import try_out
from pipeline.store.layout import Layout

TIMED_SECONDS = 0.5
# Roughly what checksums and a local disk add.
STORED_BYTES_PER_SECOND = 3e8


def preview(experiment: Experiment, home: Home, workers: int | None) -> str:
    """Returns the picture's location."""
    layout, trial = Layout.plan(experiment), try_out(experiment, OPERATORS_DRAWN)
    blocks, started, timed = list(trial.blocks), time.monotonic(), 0
    while (took := time.monotonic() - started) < TIMED_SECONDS:
        blocks.append(simulate_block(experiment, len(blocks)))
        timed += block_size(experiment)
    arrays = {name: np.concatenate([block.arrays[name] for block in blocks]) for name in experiment.stored}

    width = max(map(len, ["variable", *arrays]))
    say(f"{'variable':{width}}  {'varies with':24}{'least':>11}{'median':>11}{'greatest':>11}")
    for name, values in arrays.items():
        figures = "".join(f"{value:11.3g}" for value in np.nanquantile(values, [0, 0.5, 1]))
        say(f"{name:{width}}  {', '.join(layout.dimensions_of(name)):24}{figures}")
    say(f"Those are over {counted(len(blocks) * block_size(experiment), 'operator')}.")
    if trial.redraws.blew_up:
        say(str(trial.redraws))

    size = layout.operators * layout.operator_bytes
    work = layout.operators * took / timed + size / STORED_BYTES_PER_SECOND
    seconds = expected_seconds(work, layout.shards, workers, threaded=is_thread_safe(experiment))
    duration = f"{max(1, seconds):.0f} s" if seconds < 100 else f"{seconds / 60:,.0f} min"
    say(
        f"{counted(layout.operators, 'operator')} × {counted(experiment.simulate.pairs, 'pair')} would take "
        f"{size_in_words(size)}, and about {duration} on this machine."
    )
    write_bytes(location := home.at("previews", f"{experiment.name}.svg"), preview_figure(experiment, arrays))
    return location
