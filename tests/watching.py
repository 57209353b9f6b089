"""Commands run as a user would run them, while their sockets and child processes are watched."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
import psutil

from tests.helpers import ROOT

TIME_LIMIT_SECONDS = 400


@dataclass
class Watched:
    status: int = -1
    out: str = ""
    err: str = ""
    addresses: set = field(default_factory=set)
    processes: set = field(default_factory=set)


class User:
    """Someone with an empty home folder, and none of this process's settings for Ray or MLflow."""

    def __init__(self, folder):
        self.home, self.work, self.guard = (folder / name for name in ("user", "my work", "guard"))
        for path in (self.home, self.work, self.guard):
            path.mkdir()
        self.environment = {
            **{
                name: value
                for name, value in os.environ.items()
                if not name.startswith(("RAY_", "MLFLOW_", "GLOO_", "GENICON_", "PYTEST_", "CI"))
            },
            "HOME": str(self.home),
            # Compiled solvers and fonts are shared with the other tests, and idle threads leave them the cores.
            "XDG_CACHE_HOME": str(platformdirs.user_cache_path()),
            "OMP_WAIT_POLICY": "PASSIVE",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT / "tests" / "loopback_guard"),
            "LOOPBACK_GUARD": str(self.guard),
        }

    def run(self, line, status=0, meanwhile=None, **environment):
        watched = Watched()
        with tempfile.TemporaryFile("w+") as out, tempfile.TemporaryFile("w+") as err:
            process = psutil.Popen(
                shlex.split(line),
                cwd=self.work,
                env=self.environment | environment,
                stdout=out,
                stderr=err,
                stdin=subprocess.DEVNULL,
                # As in a terminal. A shell's background job would pass on an ignored Ctrl-C.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            deadline = time.monotonic() + TIME_LIMIT_SECONDS
            while process.poll() is None and time.monotonic() < deadline:
                _observe(process, watched)
                if meanwhile and meanwhile(process):
                    meanwhile = None
                time.sleep(0.5)
            watched.status = process.poll()
            strays = end(watched.processes)
            out.seek(0), err.seek(0)
            watched.out, watched.err = out.read(), err.read()
        assert watched.status == status, watched.out + watched.err
        assert "Traceback" not in watched.err, watched.err
        assert not strays
        return watched

    @property
    def attempts_to_leave_loopback(self):
        return [path.read_text() for path in self.guard.glob("*.attempt")]


def _observe(process, watched):
    with suppress(psutil.Error):
        watched.processes |= {process, *process.children(recursive=True)}
    for member in watched.processes:
        with suppress(psutil.Error):
            watched.addresses |= {
                end.ip for link in member.net_connections() for end in (link.laddr, link.raddr) if end
            }


def end(processes):
    """Wait for these processes of ours to end. Kills, and returns, any that do not."""
    strays = []
    for process in psutil.wait_procs(processes, timeout=10)[1]:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                strays.append(process.cmdline())
                process.kill()
    return strays
