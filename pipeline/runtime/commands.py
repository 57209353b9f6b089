"""What all commands share: common options, exit statuses, and submission as a Ray job."""

import argparse
import errno
import gc
import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from genicon_models.errors import InputError
from pipeline.config.loading import parse_override
from pipeline.runtime.console import say
from pipeline.runtime.errors import RESUMABLE, StageFailedError
from pipeline.runtime.home import require_no_password
from pipeline.runtime.outages import PATIENCE, WAIT_MINUTES
from pipeline.runtime.stopping import Terminated, stoppable

BAD_INPUT, FAILED, INTERRUPTED, TERMINATED = 2, 1, 130, 143
YOUNG_OBJECTS = 50_000


def _minutes(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,5}(\.[0-9]*)?|\.[0-9]+", text):
        raise argparse.ArgumentTypeError(f"give a number of minutes, not '{text}'")
    return float(text)


def at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"give a whole number of {least} or more, not '{text}'")
        return int(text)

    return whole_number


def overrides(arguments: argparse.Namespace, section: str, *flags: str) -> dict[str, Any]:
    """The settings changed by --set, and by those `flags` that are short for a key of `section`."""
    given = {f"{section}.{flag}": value for flag in flags if (value := getattr(arguments, flag)) is not None}
    return dict(map(parse_override, arguments.set)) | given


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See {self.prog} --help.")


@dataclass(frozen=True)
class Command:
    module: str
    summary: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    execute: Callable[[argparse.Namespace], None]

    def main(self, argv: Sequence[str] | None = None, program: str | None = None) -> int:
        argv = sys.argv[1:] if argv is None else argv
        # Imports make a million objects that live to the end. Searching them for garbage is slow.
        gc.set_threshold(YOUNG_OBJECTS)
        parser = _Parser(prog=program or f"python -m {self.module}", description=self.summary)
        self.add_arguments(parser)
        add = parser.add_argument
        add("--workers", type=at_least(1), metavar="N", help="at most this many workers (default: all that fit)")
        add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting of the config")
        add("--home", help="folder or URL for stores, models and reports (GENICON_HOME, or ./genicon_home)")
        waiting = f"minutes to wait for nodes, or for a server that stops answering (default: {WAIT_MINUTES:g})"
        add("--wait", type=_minutes, default=WAIT_MINUTES, metavar="M", help=waiting)
        try:
            arguments = parser.parse_args(argv)
            PATIENCE.minutes = arguments.wait
            with stoppable():
                if (address := os.environ.get("RAY_ADDRESS", "")).startswith(("http://", "https://")):
                    return _submit(address, shlex.join(["python", "-m", self.module, *argv]), os.environ)
                self.execute(arguments)
        except InputError as error:
            say(f"error: {error}")
            return BAD_INPUT
        except (StageFailedError, OSError) as error:
            say(f"error: {_explain(error)}")
            return FAILED
        except KeyboardInterrupt as stop:
            say(f"Stopped. {RESUMABLE}")
            return TERMINATED if isinstance(stop, Terminated) else INTERRUPTED
        return 0


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        place = f" under {error.filename}" if error.filename else ""
        return f"The disk is full{place}. Free some space. {RESUMABLE}"
    return str(error)


def _submit(address: str, entrypoint: str, environment: Mapping[str, str]) -> int:
    """Run the command on the cluster, where its paths are read, and follow it."""
    import asyncio

    from ray.job_submission import JobStatus, JobSubmissionClient

    forwarded = {name: environment[name] for name in ("GENICON_HOME", "MLFLOW_TRACKING_URI") if name in environment}
    # Ray keeps a job's command and settings, and shows them to all who use the cluster.
    require_no_password(" ".join([entrypoint, *forwarded.values()]))
    try:
        client = JobSubmissionClient(address)
        job = client.submit_job(entrypoint=entrypoint, runtime_env={"env_vars": forwarded})
    except Exception as error:
        raise InputError(f"Cannot submit a job to RAY_ADDRESS={address}: {error}") from None
    say(f"Submitted as job {job}.")

    async def follow() -> None:
        async for text in client.tail_job_logs(job):
            sys.stderr.write(text)
        while not client.get_job_status(job).is_terminal():
            await asyncio.sleep(0.5)

    try:
        asyncio.run(follow())
    except KeyboardInterrupt:
        client.stop_job(job)
        raise
    ended = client.get_job_info(job)
    return 0 if ended.status == JobStatus.SUCCEEDED else ended.driver_exit_code or FAILED
