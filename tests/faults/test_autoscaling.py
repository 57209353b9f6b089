"""Ray's own autoscaler, with the provider that starts its nodes on this machine."""

import json

import pytest
from ray.autoscaler._private.fake_multi_node.node_provider import FAKE_HEAD_NODE_ID

from tests.faults.stack import Cluster
from tests.faults.test_across_nodes import SMALL
from tests.helpers import ROOT

COMMANDS = ("initialization", "setup", "head_setup", "worker_setup", "head_start_ray", "worker_start_ray")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(folder := tmp_path_factory.mktemp("autoscaling")) as cluster:
        node = {"resources": {"CPU": 1, "object_store_memory": 200_000_000}, "node_config": {}, "max_workers": 2}
        config = {
            "cluster_name": "test",
            "max_workers": 2,
            "idle_timeout_minutes": 10,
            "auth": {},
            "file_mounts": {},
            "cluster_synced_files": [],
            **{f"{stage}_commands": [] for stage in COMMANDS},
            "provider": {
                "type": "external",
                "module": "tests.faults.slow_cloud.Provider",
                "gate": str(cluster.folder / "gate"),
                "gcs_address": f"127.0.0.1:{cluster.ports['head']}",
                **dict.fromkeys(
                    ["launch_multiple", "use_node_id_as_ip", "disable_node_updaters", "disable_launch_config_check"],
                    True,
                ),
            },
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "worker": node | {"min_workers": 0},
            },
        }
        (folder / "cluster.yaml").write_text(json.dumps(config))
        cluster.start_s3()
        cluster.start_mlflow()
        cluster.start_head(
            f"--autoscaling-config={folder}/cluster.yaml",
            PYTHONPATH=f"{cluster.outside['PYTHONPATH']}:{ROOT}",
            RAY_FAKE_CLUSTER="1",
            RAY_enable_autoscaler_v2="1",
            RAY_CLOUD_INSTANCE_ID=FAKE_HEAD_NODE_ID,
            RAY_OVERRIDE_NODE_ID_FOR_TESTING=FAKE_HEAD_NODE_ID,
            RAY_NODE_TYPE_NAME="ray.head.default",
        )
        cluster.run("python -m pipeline.simulate poisson_noisy --operators 100")
        yield cluster
        cluster.require_loopback()


def test_it_gives_up_after_the_stated_time(cluster):
    failed = cluster.run("python -m pipeline.train --workers 2 --device cpu --wait 0.3", status=1)
    assert "Gave up after waiting 0.3 min for nodes with 2 CPUs. The cluster has 0, and 2 nodes on" in failed.err


def test_it_waits_for_the_nodes_that_can_come_and_says_so(cluster):
    """The nodes that the last test asked for are still on the way, and must not be taken for ones with GPUs."""
    with cluster.start(f"python -m pipeline.train --workers 3 --steps 5 {SMALL}") as running:
        running.until("Waiting up to 10 min for nodes with 3 CPUs.")
        (cluster.folder / "gate").touch()
        trained = running.finish()
    assert "3 workers were asked for, but with 2 CPUs there is room for 2." in trained.err
    assert cluster.model("poisson_noisy")["card"]["training"]["hardware"] == "2 CPU workers of 1 thread"
