"""What all commands share: common options, exit statuses, and submission as a Ray job."""

import argparse
import os
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

from genicon_models.errors import InputError
from pipeline.config.loading import parse_override
from pipeline.runtime.console import say

BAD_INPUT, FAILED, INTERRUPTED = 2, 1, 130


class StageFailedError(RuntimeError):
    """The input was sound but the work failed, for a reason that a sentence can give."""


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
        parser = _Parser(prog=program or f"python -m {self.module}", description=self.summary)
        self.add_arguments(parser)
        add = parser.add_argument
        add("--workers", type=at_least(1), metavar="N", help="at most this many workers (default: all that fit)")
        add("--set", action="append", default=[], metavar="KEY=VALUE", help="change a setting of the config")
        add("--home", help="folder or URL for stores, models and reports (GENICON_HOME, or ./genicon_home)")
        try:
            arguments = parser.parse_args(argv)
            if (address := os.environ.get("RAY_ADDRESS", "")).startswith(("http://", "https://")):
                return _submit(address, shlex.join(["python", "-m", self.module, *argv]), os.environ)
            self.execute(arguments)
        except InputError as error:
            say(f"error: {error}")
            return BAD_INPUT
        except (StageFailedError, OSError) as error:
            say(f"error: {error}")
            return FAILED
        except KeyboardInterrupt:
            say("Stopped. The same command takes the work up again.")
            return INTERRUPTED
        return 0


def _submit(address: str, entrypoint: str, environment: Mapping[str, str]) -> int:
    """Run the command on the cluster, where its paths are read, and follow it."""
    import asyncio

    from ray.job_submission import JobStatus, JobSubmissionClient

    forwarded = {name: environment[name] for name in ("GENICON_HOME", "MLFLOW_TRACKING_URI") if name in environment}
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
