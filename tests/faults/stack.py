"""The stack of `cluster/local.py`, with a disk for each server that no other can see."""

import json
import shlex
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import pytest
import s3fs
from mlflow import MlflowClient

from cluster.local import Stack
from pipeline.runtime.environment import environment
from tests.watching import LOOPBACK, User, addresses_of, named

PRIVATE = ["unshare", "--user", "--map-root-user", "--mount"]


@cache
def _has_namespaces():
    return subprocess.run(f"{shlex.join(PRIVATE)} true", shell=True, capture_output=True).returncode == 0


def require_namespaces():
    if not _has_namespaces():
        pytest.skip("private disks need user namespaces, which this machine does not allow")


class Cluster(Stack):
    def __init__(self, folder):
        require_namespaces()
        self.user = User(folder)
        super().__init__(folder / "stack", self.user.environment)
        (self.scratch / "disk").mkdir()

    def disk(self, name):
        return self.scratch / "disk"

    def launcher(self, name):
        return [*PRIVATE, "sh", "-c", 'mount --bind . "$0" && cd "$0" && exec "$@"', str(self.disk(name))]

    def start(self, line, **settings):
        """On a machine that knows only Ray's address and token."""
        return self.user.start(line, **self.submitting | settings)

    def run(self, line, status=0):
        with self.start(line) as running:
            return running.finish(status)

    def lose(self, name):
        self.stop(name, patience=0)

    def running(self, text):
        """Processes of the cluster, by the server that they belong to."""
        return {name: found for name in self.servers if (found := named(text, self.family(name)))}

    def driver(self, module):
        return self.running(f"python -m pipeline.{module}")["head"][-1]

    @property
    def files(self):
        key, secret = self.on_nodes["AWS_ACCESS_KEY_ID"], self.on_nodes["AWS_SECRET_ACCESS_KEY"]
        return s3fs.S3FileSystem(key=key, secret=secret, endpoint_url=self.url("s3"), use_listings_cache=False)

    def at(self, path):
        return f"{self.on_nodes['GENICON_HOME']}/{path}"

    def checkpoint_step(self, name):
        clocks = self.files.glob(self.at(f"checkpoints/{name}-*/checkpoint_*/clock.json"))
        return max((int(Path(clock).parent.name.removeprefix("checkpoint_")) for clock in clocks), default=0)

    def model(self, name, version=1):
        return json.loads(self.files.cat_file(self.at(f"models/{name}/{version}/model.json")))

    @contextmanager
    def mlflow(self):
        with environment(**{name: value for name, value in self.on_nodes.items() if name.startswith("MLFLOW_")}):
            yield MlflowClient(self.url("mlflow"), self.url("mlflow"))

    def require_loopback(self):
        assert self.user.attempts_to_leave_loopback == []
        assert set() < addresses_of([one for name in self.servers for one in self.family(name)]) <= LOOPBACK


@contextmanager
def cluster_of(folder, nodes, cpus):
    with Cluster(folder) as cluster:
        cluster.start_s3()
        cluster.start_mlflow()
        cluster.start_head()
        for number in range(nodes):
            cluster.start_node(f"node{number}", cpus)
        yield cluster
        cluster.require_loopback()


class SmallDisk:
    """A real file system that can be filled. Only commands that begin with `enter` see it."""

    def __init__(self, folder):
        require_namespaces()
        folder.mkdir()
        script = 'mount -t tmpfs -o size=400m none "$0" && echo && read never'
        self.holder = subprocess.Popen(
            [*PRIVATE, "sh", "-c", script, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        assert self.holder.stdout.readline()
        self.folder, self.outside = folder, Path(f"/proc/{self.holder.pid}/root{folder}")
        self.enter = f"nsenter --target {self.holder.pid} --user --mount --preserve-credentials"

    def fill(self):
        with pytest.raises(OSError, match="No space"):
            (self.outside / "filler").write_bytes(bytes(401 * 2**20))

    def free(self):
        (self.outside / "filler").unlink()

    def close(self):
        self.holder.communicate()
