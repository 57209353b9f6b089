"""The files in `cluster/`, against their schemas and linters."""

import importlib.metadata
import json
import re
import subprocess
import sys
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
from ruamel.yaml import YAML

from tests.helpers import ROOT

CLUSTER = ROOT / "cluster"
KUBERNETES = "1.33"


def documents(name):
    return json.loads(json.dumps(list(YAML(typ="safe").load_all(CLUSTER / name))))


@pytest.mark.parametrize(("linter", "name"), [("shellcheck", "slurm.sh"), ("hadolint", "Dockerfile")])
def test_the_linter_finds_nothing(linter, name):
    linted = subprocess.run([Path(sys.executable).with_name(linter), CLUSTER / name], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")


def test_the_launcher_file_fits_rays_schema_and_opens_nothing():
    (config,) = documents("aws.yaml")
    schema = importlib.metadata.distribution("ray").locate_file("ray/autoscaler/ray-schema.json")
    jsonschema.validate(config, json.loads(schema.read_text()))
    nodes = {name: kind["node_config"] for name, kind in config["available_node_types"].items()}
    assert [name for name, node in nodes.items() if "InstanceMarketOptions" not in node] == [config["head_node_type"]]
    assert all(node["SecurityGroupIds"] for node in nodes.values())
    assert (config["auth_mode"], config["provider"]["use_internal_ips"]) == ("token", True)


def test_the_rayjobs_pods_fit_the_schema_of_kubernetes_and_all_know_the_home():
    settings, policy, job = documents("kuberay.yaml")
    cluster = job["spec"]["rayClusterSpec"]
    groups = [cluster["headGroupSpec"], *cluster["workerGroupSpecs"]]
    pods = [{"apiVersion": "v1", "kind": "Pod", **group["template"]} for group in groups]
    for resource in [settings, policy, *pods]:
        kubernetes_validate.validate(resource, KUBERNETES, strict=True)
    assert settings["data"].keys() == {"GENICON_HOME", "MLFLOW_TRACKING_URI"}
    for pod in pods:
        assert {"configMapRef": {"name": settings["metadata"]["name"]}} in pod["spec"]["containers"][0]["envFrom"]
        assert pod["metadata"]["labels"] == policy["spec"]["podSelector"]["matchLabels"]
    assert (cluster["authOptions"], cluster["rayVersion"]) == ({"mode": "token"}, importlib.metadata.version("ray"))


def test_no_file_listens_to_the_world_or_names_another_release():
    text = "".join(path.read_text() for path in CLUSTER.iterdir() if path.is_file())
    assert not re.search(r"0\.0\.0\.0|LoadBalancer|NodePort", text)
    assert set(re.findall(r"genicon:([0-9.]+)", text)) == {importlib.metadata.version("genicon")}
