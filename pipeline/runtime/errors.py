"""Errors that mean "the work failed", as opposed to bad input or a fault of the program."""

RESUMABLE = "The same command takes the work up again."


class StageFailedError(RuntimeError):
    """The input was sound but the work failed, for a reason that a sentence can give."""


class DivergedError(StageFailedError):
    pass


class WorkerLostError(StageFailedError):
    pass
