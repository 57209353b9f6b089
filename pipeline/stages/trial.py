"""A few blocks, simulated in this process before anything is written.

They find impossible priors early, and compile the solver once for all workers.
"""

import time
from dataclasses import dataclass

from genicon_models.errors import InputError, blaming
from pipeline.config.equations import Imported
from pipeline.config.experiment import Experiment
from pipeline.equations.blocks import Block, block_size, first_attempt, simulate_block
from pipeline.equations.redraws import Redraws, name_culprits

# Where draws blow up, the trial goes on for this many operators or seconds, to learn how many do.
TRIAL_OPERATORS = 1000
TRIAL_SECONDS = 3


@dataclass(frozen=True)
class Trial:
    blocks: list[Block]
    redraws: Redraws


def try_out(experiment: Experiment, operators: int = 1) -> Trial:
    """At least `operators`, whatever the size of the store."""
    if isinstance(experiment.equation, Imported):
        raise InputError(f"{experiment.name} is imported data, with no equation to simulate. Use genicon import.")
    size, wanted, redraws, deadline = block_size(experiment), experiment.simulate.operators, Redraws(), float("inf")
    blocks: list[Block] = []
    while len(blocks) * size < operators or (
        redraws.blew_up and redraws.operators < min(wanted, TRIAL_OPERATORS) and time.monotonic() < deadline
    ):
        with blaming(experiment.name):
            blocks.append(simulate_block(experiment, len(blocks)))
        redraws += blocks[-1].redraws(wanted - redraws.operators)
        deadline = min(deadline, time.monotonic() + TRIAL_SECONDS)
    require_few_redraws(experiment, redraws)
    return Trial(blocks, redraws)


def require_few_redraws(experiment: Experiment, redraws: Redraws) -> None:
    """`redraws` are those of the store's first operators, or of all."""
    limit, size = experiment.simulate.max_redrawn, block_size(experiment)
    if not redraws.exceeds(limit, complete=redraws.operators >= experiment.simulate.operators):
        return
    attempts, deadline = [], time.monotonic() + TRIAL_SECONDS
    for block in range(-(-redraws.operators // size)):
        attempts.append(first_attempt(experiment, block))
        if time.monotonic() > deadline and any(tried.failed.any() for tried in attempts):
            break
    raise InputError(
        f"{experiment.name}: {redraws.blew_up:,} of {redraws.solutions:,} draws ({100 * redraws.share:.3g}%) blew up. "
        f"Redrawing changes the prior, so simulate.max_redrawn allows {100 * limit:g}%.\n"
        + name_culprits(experiment, attempts)
    )
