"""Ranks meet at the addresses that Ray knows their nodes by: on a laptop, loopback.

Torch's usual rendezvous listens on every network interface, and Gloo goes by a host name that may not resolve.
"""

import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any

import psutil
import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

MEETING_TIME = timedelta(minutes=5)


@dataclass
class Rendezvous(TorchConfig):
    @property
    def backend_cls(self) -> type[Backend]:
        return _Backend


class _Backend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # Asked of all, so that all import torch at the same time.
        ranks = range(len(worker_group))
        address = ray.get([worker_group.execute_single_async(rank, _host, rank) for rank in ranks])[0]
        group = {
            "backend": backend_config.backend,
            "world_size": len(worker_group),
            "timeout": timedelta(seconds=backend_config.timeout_s),
        }
        ray.get([worker_group.execute_single_async(rank, _join, rank, address, group) for rank in ranks])


@cache
def _hosted_store() -> dist.TCPStore:
    host = ray.util.get_node_ip_address()
    listener = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    port = listener.getsockname()[1]
    return dist.TCPStore(host, port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach())


def _host(rank: int) -> tuple[str, int] | None:
    return (_hosted_store().host, _hosted_store().port) if rank == 0 else None


def _join(rank: int, address: tuple[str, int], group: dict[str, Any]) -> None:
    for interface, addresses in psutil.net_if_addrs().items():
        if ray.util.get_node_ip_address() in [one.address for one in addresses]:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    dist.init_process_group(rank=rank, store=dist.TCPStore(*address, timeout=MEETING_TIME), **group)
