"""An MLflow client that waits through an outage, and explains a refusal."""

import errno
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, cast

import mlflow
from mlflow import MlflowClient

from genicon_models.errors import InputError
from pipeline.runtime.environment import environment
from pipeline.runtime.home import Home
from pipeline.runtime.outages import PATIENCE, brief
from pipeline.runtime.storage import is_remote

_DISK_FULL = ("database or disk is full", os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
_TRY_LATER = (408, 429)


class RefusedError(InputError):
    pass


def open_client(home: Home) -> MlflowClient:
    if home.tracking_uri.startswith("sqlite:") and not is_remote(home.root):
        Path(home.root).mkdir(parents=True, exist_ok=True)
    # MLflow's own retries are silent, and would take minutes to report a mistyped address.
    os.environ.setdefault("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "1")
    # MLflow also puts it in the environment, where the next home would take it for the user's choice.
    with environment(MLFLOW_TRACKING_URI=(uri := home.tracking_uri)):
        mlflow.set_tracking_uri(uri)
    ask(uri, lambda: MlflowClient().search_experiments(max_results=1))
    return cast(MlflowClient, _PatientClient(MlflowClient(), uri))


@dataclass(frozen=True)
class _PatientClient:
    client: MlflowClient
    tracking_uri: str

    def __getattr__(self, method: str) -> Callable[..., Any]:
        call = getattr(self.client, method)
        return lambda *arguments, **options: ask(self.tracking_uri, partial(call, *arguments, **options))


def ask[Result](uri: str, request: Callable[[], Result]) -> Result:
    """`request` may be made more than once."""
    server = f"MLflow at {brief(uri)}"
    try:
        return PATIENCE.ask(server, request, _is_refusal, "Check MLFLOW_TRACKING_URI, or unset it.")
    except Exception as error:
        if not _is_refusal(error):
            raise
        if _is_disk_full(error):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), server) from None
        unknown = _status(error) in (401, 403)
        mend = "\nCheck MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN." * unknown
        raise RefusedError(f"{server} refuses: {brief(error)}{mend}") from None


def _status(error: Exception) -> int:
    if isinstance(error, mlflow.MlflowException):
        return error.get_http_status_code()
    return getattr(getattr(error, "response", None), "status_code", 500)


def _is_disk_full(error: Exception) -> bool:
    return not isinstance(error, InputError) and any(sign in str(error) for sign in _DISK_FULL)


def _is_refusal(error: Exception) -> bool:
    return _is_disk_full(error) or (_status(error) < 500 and _status(error) not in _TRY_LATER)
