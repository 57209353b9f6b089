"""The one place that starts or joins Ray."""

import atexit
import logging
import os
import secrets
import signal
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from genicon_models.errors import InputError
from pipeline.runtime.console import say
from pipeline.runtime.environment import environment


@dataclass(frozen=True)
class Capacity:
    cpus_by_node: tuple[int, ...]
    gpus: int

    @property
    def cpus(self) -> int:
        return sum(self.cpus_by_node)

    def room(self, on_gpus: bool) -> int:
        """For how many workers."""
        return min(self.gpus, self.cpus) if on_gpus else self.cpus


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def joins_a_cluster() -> bool:
    return os.environ.get("RAY_ADDRESS", "") not in ("", "local")


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def may_have_gpus() -> bool:
    """Known without starting Ray. A GPU is of no use to a CPU build of torch."""
    import torch

    return joins_a_cluster() or torch.cuda.is_available()


def check_device(device: str) -> None:
    if device == "cuda" and not may_have_gpus():
        raise InputError("--device cuda: torch finds no GPU on this machine. Leave the option out to train on CPUs.")


def connect() -> Capacity:
    """Join the cluster at RAY_ADDRESS, or start a private Ray that ends with this process."""
    import ray

    if not ray.is_initialized():
        # Ray's own handler would end the process without a word.
        on_termination = signal.getsignal(signal.SIGTERM)
        if joins_a_cluster():
            _join()
        else:
            _start_embedded()
        if callable(on_termination):
            signal.signal(signal.SIGTERM, on_termination)
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    return Capacity(tuple(int(node.get("CPU", 0)) for node in nodes), sum(int(node.get("GPU", 0)) for node in nodes))


def _join() -> None:
    import ray

    try:
        ray.init(logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(
            f"Cannot join the Ray cluster at RAY_ADDRESS={os.environ['RAY_ADDRESS']}: {error}\n"
            "Correct RAY_ADDRESS, or unset it to run on this machine."
        ) from None


def _start_embedded() -> None:
    import ray

    say("Starting Ray on this machine.")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.setdefault("PYTHONUSERBASE", site.getuserbase())
    # Workers get the real home back, for their credentials and caches.
    for_workers = {"env_vars": {"HOME": str(Path.home())}}
    with _private_home():
        ray.init(
            address="local",
            # Ray heeds a container's limit, but not that of taskset or a batch scheduler.
            num_cpus=usable_cores() if usable_cores() < (os.cpu_count() or 1) else None,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            runtime_env=for_workers,
        )


@contextmanager
def _private_home() -> Iterator[None]:
    """Ray probes cloud metadata addresses, whatever its settings, unless its home holds a cluster config."""
    folder = tempfile.TemporaryDirectory(prefix="genicon-ray-")
    atexit.register(folder.cleanup)
    Path(folder.name, "ray_bootstrap_config.yaml").write_text("{}\n")
    with environment(HOME=folder.name):
        yield
