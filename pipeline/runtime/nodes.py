"""A cluster's nodes: waiting for them, and making sure that they all see the same files."""

import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genicon_models.errors import InputError
from pipeline.runtime.cluster import Capacity, connect, joins_a_cluster
from pipeline.runtime.console import LOG_INTERVAL_SECONDS, counted, say
from pipeline.runtime.errors import StageFailedError
from pipeline.runtime.outages import PATIENCE
from pipeline.runtime.storage import PARTIAL, is_remote, read_bytes, remove, write_bytes

# An autoscaler looks at demand every 5 s. One that starts no node for this long has none to give.
AUTOSCALER_SECONDS = 20


@dataclass(frozen=True)
class Autoscaler:
    manages_nodes: bool
    coming: int
    failure: str = ""
    # The ids of placement groups that no node it could start would hold. Only its second version tells.
    hopeless: frozenset[str] = frozenset()


def autoscaler(since: float = 0) -> Autoscaler:
    """What it is doing, and why a launch failed after the time `since`. Ray has no public call for this."""
    from ray.autoscaler.v2.schema import Stats
    from ray.autoscaler.v2.utils import ClusterStatusParser, is_autoscaler_v2
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
    from ray.experimental.internal_kv import _internal_kv_get, internal_kv_get_gcs_client

    if not joins_a_cluster():
        return Autoscaler(False, 0)
    if is_autoscaler_v2(fetch_from_server=True):
        reply = GetClusterStatusReply.FromString(internal_kv_get_gcs_client().get_cluster_status())
        status = ClusterStatusParser.from_get_cluster_status_reply(reply, Stats(0))
        hopeless = [group.details.split(":")[0] for group in reply.autoscaling_state.infeasible_gang_resource_requests]
        kinds = [node.ray_node_type_name for node in status.active_nodes + status.idle_nodes]
        coming = len(status.pending_nodes) + sum(launch.count for launch in status.pending_launches)
        failures = [launch.details for launch in status.failed_launches if launch.request_ts_s >= since]
    else:
        report = json.loads(_internal_kv_get("__autoscaling_status") or "{}").get("autoscaler_report", {})
        kinds, failures, hopeless = list(report.get("active_nodes", {})), [], []
        coming = len(report.get("pending_nodes", [])) + sum(report.get("pending_launches", {}).values())
    # A node that was started by hand is given a kind of its own, named after it.
    managed = any(not (kind.startswith("node_") and len(kind) > 50) for kind in kinds)
    return Autoscaler(managed, coming, failures[-1] or "no reason given" if failures else "", frozenset(hopeless))


def grow(workers: int, on_gpus: bool) -> Capacity:
    """Wait while the autoscaler, if there is one, brings nodes for this many workers."""
    if connect().room(on_gpus) >= workers or not autoscaler().manages_nodes:
        return connect()
    since, quiet_since = time.time() - 1, time.monotonic()
    needed = counted(workers, "GPU" if on_gpus else "CPU")

    def still_coming() -> str:
        nonlocal quiet_since
        room, state = connect().room(on_gpus), autoscaler(since)
        if state.coming or state.failure:
            quiet_since = time.monotonic()
        # Nodes may be on the way that are of no use here, such as another job's without GPUs.
        if room >= workers or state.hopeless >= {each.id.hex() for each in reservations}:
            return ""
        if time.monotonic() - quiet_since > min(AUTOSCALER_SECONDS, 60 * PATIENCE.minutes):
            return ""
        failure = f" A launch failed: {state.failure:.200}" * bool(state.failure)
        return f"The cluster has {room}, and {counted(state.coming, 'node')} on the way.{failure}"

    # Each alone, or an autoscaler that cannot bring all of them would bring none.
    with _reserved([[{"CPU": 1, "GPU": int(on_gpus)}]] * workers) as reservations:
        _wait_for(f"nodes with {needed}", still_coming)
    return connect()


def require_cpus(capacity: Capacity) -> Capacity:
    if not capacity.cpus:
        raise InputError("The Ray cluster has no CPUs for tasks. Add a worker node, or unset RAY_ADDRESS.")
    return capacity


def await_any_worker(on_gpus: bool) -> Capacity:
    """For work under way whose nodes have all been lost."""
    with _reserved([[{"CPU": 1, "GPU": int(on_gpus)}]]):
        _wait_for(
            f"a node with a {'GPU' if on_gpus else 'CPU'}", lambda: "" if connect().room(on_gpus) else "None is up."
        )
    return connect()


def await_free(workers: int, needs: Mapping[str, int]) -> None:
    """Until other jobs leave room. Ray Train would wait without a word."""
    with _reserved([[needs] * workers]) as (reservation,):
        _wait_for(
            f"room for {counted(workers, 'worker')}",
            lambda: "" if reservation.wait(LOG_INTERVAL_SECONDS / 2) else "Other jobs hold it.",
        )


@contextmanager
def _reserved(groups: Sequence[Sequence[Mapping[str, int]]]) -> Iterator[list[Any]]:
    """Demand that ends with this process. That of `request_resources` would outlive a killed one, and cost money."""
    from ray.util import placement_group, remove_placement_group

    reservations = [placement_group([dict(needs) for needs in group]) for group in groups]
    try:
        yield reservations
    finally:
        for reservation in reservations:
            remove_placement_group(reservation)


def _wait_for(what: str, obstacle: Callable[[], str]) -> None:
    deadline, told = time.monotonic() + 60 * PATIENCE.minutes, ""
    while state := obstacle():
        if time.monotonic() > deadline:
            raise StageFailedError(
                f"Gave up after waiting {PATIENCE.minutes:g} min for {what}. {state} "
                "Ask for fewer --workers, or a longer --wait."
            )
        if state != told:
            say(f"Waiting up to {PATIENCE.minutes:g} min for {what}. {state}")
        told = state
        time.sleep(1)


def require_shared(folder: str) -> None:
    """Refuse a place for results, unless every node of the cluster reads there what this one writes."""
    if not joins_a_cluster():
        return
    existing = folder if is_remote(folder) else next(p for p in (Path(folder), *Path(folder).parents) if p.is_dir())
    write_bytes(probe := f"{existing}/.{uuid.uuid4().hex}{PARTIAL}", b"probe", durable=False)
    try:
        require_readable(folder, probe)
    finally:
        remove(probe)


def require_readable(folder: str, file: str) -> None:
    """Every node must find the same in `file` as this one does. Returns once lost nodes are known to be lost."""
    if not joins_a_cluster():
        return

    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    expected = read_bytes(file)
    connect()
    read, nodes = ray.remote(num_cpus=0, max_retries=0)(read_bytes), [node for node in ray.nodes() if node["Alive"]]
    readings = [
        read.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)).remote(file)
        for node in nodes
    ]
    for node, reading in zip(nodes, readings, strict=True):
        name = f"node {node['NodeManagerHostname']} ({node['NodeID'][:8]})"
        with suppress(ray.exceptions.RayError):
            try:
                found = ray.get(reading)
            except ray.exceptions.RayTaskError as error:
                cause = str(error.cause).strip().rpartition("\n")[2]
                raise InputError(
                    f"The {name} cannot read {folder}: {cause:.300}\n"
                    "Every node needs genicon installed, and the storage's address and credentials."
                ) from None
            if found != expected:
                raise unshared(folder, f"The {name}")


def unshared(folder: str, node: str) -> InputError:
    return InputError(
        f"{node} does not see {folder}. On a cluster, give a URL such as s3://bucket/genicon, "
        "or a folder that every node mounts, with --home or GENICON_HOME."
    )
