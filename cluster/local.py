"""A whole cluster on this machine: S3 (MinIO), an MLflow server, and a Ray head with worker nodes.

    python cluster/local.py [-- COMMAND]

COMMAND, or else your shell, runs as on a machine that submits jobs, and the servers stop when it ends. They listen
on loopback only. Their passwords are made anew each time, and live only in the environment.
"""

import argparse
import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Self

import psutil

HOST, BUCKET = "127.0.0.1", "genicon"
PROJECT, PROGRAMS = Path(__file__).resolve().parent.parent, Path(sys.executable).parent
START_SECONDS, STOP_SECONDS = 180, 10
OBJECT_STORE_BYTES = 300_000_000
# Settings that might point at another cluster.
_REPLACED = ("AWS_", "FSSPEC_", "GENICON_", "MINIO_", "MLFLOW_", "RAY_")
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "MINIO_BROWSER": "off",
    "MINIO_UPDATE": "off",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # despite its name, what keeps Ray on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": f"http://{HOST}:9",
}
# Without its cache MLflow hashes the password anew for every request.
MLFLOW_AUTH = """
[mlflow]
default_permission = NO_PERMISSIONS
database_uri = sqlite:///auth.db
admin_username = admin
auth_cache_ttl_seconds = 600
"""


class Stack:
    """`folder` keeps the bucket, MLflow's database and the logs, from one start to the next."""

    def __init__(self, folder: Path, environment: Mapping[str, str] = os.environ) -> None:
        self.folder, self.servers = folder.resolve(), dict[str, psutil.Popen]()
        self.scratch = Path(tempfile.mkdtemp(prefix="stack-"))
        (self.folder / "logs").mkdir(parents=True, exist_ok=True)
        names = ("s3", "mlflow", "head", "dashboard", "agent", "client")
        with ExitStack() as held:
            self.ports = {name: held.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for name in names}
        self.outside = {
            **{name: value for name, value in environment.items() if not name.startswith(_REPLACED)},
            **QUIET,
            "PATH": os.pathsep.join([str(PROGRAMS), str(PROGRAMS.parent / "minio" / "bin"), environment["PATH"]]),
        }
        self.token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
        self.on_nodes = {
            "GENICON_HOME": f"s3://{BUCKET}/home",
            "AWS_ENDPOINT_URL": self.url("s3"),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
            "MLFLOW_TRACKING_URI": self.url("mlflow"),
            "MLFLOW_TRACKING_USERNAME": "admin",
            "MLFLOW_TRACKING_PASSWORD": secrets.token_hex(),
        }

    def url(self, name: str) -> str:
        return f"http://{HOST}:{self.ports[name]}"

    @property
    def submitting(self) -> dict[str, str]:
        """All that a machine needs to submit jobs."""
        return self.token | {"RAY_ADDRESS": self.url("dashboard")}

    def start_s3(self) -> None:
        if not shutil.which("minio", path=self.outside["PATH"]):
            sys.exit("MinIO is not installed. Run `make minio`, or put `minio` on the PATH.")
        # To MinIO a folder is a bucket.
        (self.folder / "s3" / BUCKET).mkdir(parents=True, exist_ok=True)
        user, password = self.on_nodes["AWS_ACCESS_KEY_ID"], self.on_nodes["AWS_SECRET_ACCESS_KEY"]
        command = ["minio", "server", "--address", f"{HOST}:{self.ports['s3']}", str(self.folder / "s3")]
        self._start("s3", command, {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password}, ready="API:")

    def start_mlflow(self) -> None:
        command = [
            *("mlflow", "server", "--app-name=basic-auth", "--workers=1"),
            *(f"--host={HOST}", f"--port={self.ports['mlflow']}"),
            f"--backend-store-uri=sqlite:///{self.folder}/mlflow.db",
            f"--artifacts-destination=s3://{BUCKET}/mlflow",
        ]
        settings = {name: value for name, value in self.on_nodes.items() if name.startswith("AWS_")} | {
            "MLFLOW_AUTH_ADMIN_PASSWORD": self.on_nodes["MLFLOW_TRACKING_PASSWORD"],
            "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(),
            "MLFLOW_AUTH_CONFIG_PATH": str(self.scratch / "auth.ini"),
        }
        (self.scratch / "auth.ini").write_text(MLFLOW_AUTH)
        self._start("mlflow", command, settings, ready="Uvicorn running")

    def start_head(self, *options: str, **settings: str) -> None:
        """It takes no work but that of the jobs' own processes, so losing another node loses no job."""
        command = [
            *("ray", "start", "--head", "--block", "--num-cpus=0", f"--object-store-memory={OBJECT_STORE_BYTES}"),
            *(f"--port={self.ports['head']}", f"--dashboard-port={self.ports['dashboard']}"),
            f"--dashboard-agent-listen-port={self.ports['agent']}",
            f"--ray-client-server-port={self.ports['client']}",
            *(f"--temp-dir={self.disk('head')}/ray", *options),
        ]
        self._start("head", command, self.on_nodes | self.token | settings, ready="--block")

    def start_node(self, name: str, cpus: int) -> None:
        command = [sys.executable, __file__, f"--join={HOST}:{self.ports['head']}", f"--cpus={cpus}"]
        self._start(name, command, self.on_nodes | self.token, ready="Joined.")

    def disk(self, name: str) -> Path:
        """A server's working folder and home, as it sees it."""
        return self.scratch / name

    def launcher(self, name: str) -> list[str]:
        """What a server's command is run through."""
        return []

    def _start(self, name: str, command: Sequence[str], settings: Mapping[str, str], ready: str) -> None:
        if not (disk := self.scratch / name).exists():
            disk.mkdir()
            # Without this file in its home, Ray probes cloud metadata addresses.
            (disk / "ray_bootstrap_config.yaml").write_text("{}\n")
            (disk / "conf").symlink_to(PROJECT / "conf")
        own = {"HOME": str(self.disk(name)), "TMPDIR": str(self.disk(name)), "PYTHONUNBUFFERED": "1"}
        with (log := self.folder / "logs" / f"{name}.log").open("w") as output:
            server = self.servers[name] = psutil.Popen(
                [*self.launcher(name), *command],
                cwd=disk,
                env=self.outside | own | dict(settings),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # so that Ctrl-C reaches only the command
            )
        deadline = time.monotonic() + START_SECONDS
        while ready not in log.read_text():
            if server.poll() is not None or time.monotonic() > deadline:
                sys.exit(f"{name} did not start. The end of {log}:\n{log.read_text()[-2000:]}")
            time.sleep(0.2)

    def family(self, name: str) -> list[psutil.Process]:
        with suppress(psutil.Error):
            return [self.servers[name], *self.servers[name].children(recursive=True)]
        return []

    def stop(self, *names: str, patience: float = STOP_SECONDS) -> None:
        processes = [process for name in names for process in self.family(name)]
        for name in names:
            with suppress(psutil.Error):
                self.servers.pop(name).send_signal(signal.SIGTERM if patience else signal.SIGKILL)
        for process in psutil.wait_procs(processes, patience)[1]:
            with suppress(psutil.Error):
                process.kill()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop(*self.servers)
        shutil.rmtree(self.scratch, ignore_errors=True)


def join(head: str, cpus: int) -> None:
    """`ray start` adds a node only where Ray may listen beyond loopback."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    settings = RayParams(
        gcs_address=head,
        node_ip_address=HOST,
        num_cpus=cpus,
        object_store_memory=OBJECT_STORE_BYTES,
        temp_dir=str(Path("ray").absolute()),
        min_worker_port=0,
        max_worker_port=0,
        dashboard_agent_listen_port=0,
    )
    Node(settings, head=False)
    print("Joined.")
    signal.pause()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--folder", type=Path, default="genicon_stack", help="for the data (default: genicon_stack)")
    parser.add_argument("--nodes", type=int, default=2, help="worker nodes (default: 2)")
    parser.add_argument("--cpus", type=int, help="of each (default: an equal share of this machine's)")
    parser.add_argument("--join", help=argparse.SUPPRESS)
    parser.add_argument("command", nargs="*", metavar="COMMAND")
    arguments = parser.parse_args()
    if arguments.join:
        join(arguments.join, arguments.cpus)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with suppress(KeyboardInterrupt), Stack(arguments.folder) as stack:
        print(f"Starting the servers. Their logs are in {stack.folder / 'logs'}.", file=sys.stderr)
        stack.start_s3()
        stack.start_mlflow()
        stack.start_head()
        for number in range(1, arguments.nodes + 1):
            stack.start_node(f"node{number}", arguments.cpus or max(1, (os.cpu_count() or 1) // arguments.nodes))
        print(
            f"Ray     {stack.url('dashboard')}  (token: $RAY_AUTH_TOKEN)\n"
            f"MLflow  {stack.url('mlflow')}  (admin, $MLFLOW_TRACKING_PASSWORD)\n"
            f"Home    {stack.on_nodes['GENICON_HOME']} at {stack.url('s3')}\n"
            + "Commands in this shell run on the cluster. Type `exit` to stop it.\n"
            * (not arguments.command),
            file=sys.stderr,
        )
        # Ctrl-C is for the command, which needs the servers to stop its job.
        signal.signal(signal.SIGINT, lambda *_: None)
        command = arguments.command or [os.environ.get("SHELL", "sh")]
        try:
            return subprocess.call(command, env=stack.outside | stack.on_nodes | stack.submitting)
        except OSError as error:
            sys.exit(f"Cannot run {command[0]}: {error.strerror}.")
    return 130


if __name__ == "__main__":
    sys.exit(main())
