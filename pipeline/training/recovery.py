"""Seeing a training through to the end of its budget, whatever happens to its workers."""

from collections.abc import Callable

from pipeline.runtime.backlog import backlog
from pipeline.runtime.console import say
from pipeline.runtime.errors import RESUMABLE, DivergedError, StageFailedError, WorkerLostError
from pipeline.training.checkpoints import Checkpoints
from pipeline.training.crew import Workers, regroup
from pipeline.training.job import Checkpoint, Job, Tick
from pipeline.training.loop import train_here

# With no new checkpoint between them.
MOST_LOSSES = 3


def see_through(job: Job, first: Workers, checkpoints: Checkpoints, on_tick: Callable[[Tick], None]) -> Checkpoint:
    """From the latest checkpoint, if there is one, to the last."""
    if first.here:
        launch = train_here
    else:
        from pipeline.training.launch import launch
    latest, workers, losses = checkpoints.latest(), first, 0
    if latest:
        say(f"Continuing from {_place(latest)}, in {checkpoints.location}.")

    def on_checkpoint(checkpoint: Checkpoint) -> None:
        nonlocal latest, losses
        latest, losses = checkpoint, 0
        save(checkpoint)

    def save_newest(waiting: list[Checkpoint]) -> None:
        checkpoints.save(waiting[-1])

    failure = ""
    with backlog(save_newest) as save:
        while not (failure or (latest and job.plan.progress((tick := Tick.of(latest)).step, tick.seconds) >= 1)):
            try:
                launch(job, workers, latest, on_tick, on_checkpoint)
            except DivergedError as error:
                kept = f" The last good checkpoint, of step {Tick.of(latest).step:,}, is in " if latest else ""
                kept += f"{checkpoints.location}." * bool(latest)
                failure = f"{error}{kept} Try --set train.learning_rate={job.plan.learning_rate / 4:g}."
            except WorkerLostError as error:
                if (losses := losses + 1) == MOST_LOSSES:
                    failure = f"Training stopped {losses} times without progress: {error}.\n{RESUMABLE}"
                else:
                    say(f"Training stopped: {error}.")
                    workers = regroup(first, job.stores)
                    say(f"Continuing from {_place(latest)} on {workers}.")
    # Only here, so that the last checkpoint has been written.
    if failure or not latest:
        raise StageFailedError(failure)
    return latest


def _place(checkpoint: Checkpoint | None) -> str:
    return f"the checkpoint of step {Tick.of(checkpoint).step:,}" if checkpoint else "the start"
