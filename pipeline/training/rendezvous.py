"""Ranks on one machine meet through a file. Torch's usual rendezvous listens on every network interface."""

import tempfile
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig


@dataclass
class FileRendezvous(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _FileBackend


class _FileBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        self.folder = tempfile.TemporaryDirectory(prefix="genicon-ranks-")
        group = {
            "backend": backend_config.backend,
            "init_method": Path(self.folder.name, "rendezvous").as_uri(),
            "world_size": len(worker_group),
            "timeout": timedelta(seconds=backend_config.timeout_s),
        }
        ray.get([worker_group.execute_single_async(rank, _join, rank, group) for rank in range(len(worker_group))])

    def on_shutdown(self, worker_group: Any, backend_config: Any) -> None:
        self.folder.cleanup()


def _join(rank: int, group: dict[str, Any]) -> None:
    dist.init_process_group(rank=rank, **group)
