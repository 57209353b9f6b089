"""Commands run as a user would run them, while their sockets and child processes are watched."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import platformdirs
import psutil

from tests.helpers import ROOT

TIME_LIMIT_SECONDS = 600
LOOPBACK = {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


@dataclass
class Watched:
    status: int = -1
    out: str = ""
    err: str = ""
    addresses: set = field(default_factory=set)
    processes: set = field(default_factory=set)


@dataclass
class Running:
    process: psutil.Popen
    out: Path
    err: Path
    watched: Watched = field(default_factory=Watched)

    @property
    def printed(self):
        return self.out.read_text() + self.err.read_text()

    def observe(self):
        with suppress(psutil.Error):
            self.watched.processes |= {self.process, *self.process.children(recursive=True)}
        self.watched.addresses |= addresses_of(self.watched.processes)

    def until(self, condition):
        """Text to be printed, or a function. Returns its value."""
        deadline, holds = time.monotonic() + TIME_LIMIT_SECONDS, condition
        if isinstance(condition, str):

            def holds():
                return condition in self.printed

        for look in count():
            ended = self.process.poll() is not None
            if value := holds():
                return value
            assert not ended, self.printed
            assert time.monotonic() < deadline, self.printed
            # Seldom, since Ray's workers have a lower priority than this process.
            if look % 5 == 1:
                self.observe()
            time.sleep(0.3)

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def kill(self):
        """What it started must end on its own, but for Ray's two idle agents, which would take a minute over it."""
        self.observe()
        agents = [
            *named("ray::DashboardAgent", self.watched.processes),
            *named("ray::RuntimeEnvAgent", self.watched.processes),
        ]
        self.process.kill()
        end(agents, patience=3)
        return self.finish(-signal.SIGKILL)

    def finish(self, status=0):
        self.until(lambda: self.process.poll() is not None)
        watched, strays = self.watched, end(self.watched.processes)
        watched.status, watched.out, watched.err = self.process.poll(), self.out.read_text(), self.err.read_text()
        assert watched.status == status, self.printed
        assert "Traceback" not in self.printed, self.printed
        assert not strays, strays
        return watched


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

    def run(self, line, status=0, **environment):
        with self.start(line, **environment) as running:
            return running.finish(status)

    @contextmanager
    def start(self, line, **environment):
        with tempfile.NamedTemporaryFile() as out, tempfile.NamedTemporaryFile() as err:
            process = psutil.Popen(
                shlex.split(line),
                cwd=self.work,
                env=self.environment | environment,
                stdout=out,
                stderr=err,
                stdin=subprocess.DEVNULL,
                # As in a terminal. A shell's background job would pass on an ignored Ctrl-C.
                start_new_session=True,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
            running = Running(process, Path(out.name), Path(err.name))
            try:
                yield running
            finally:
                running.observe()
                end(running.watched.processes, patience=0)

    @property
    def attempts_to_leave_loopback(self):
        return [path.read_text() for path in self.guard.glob("*.attempt")]


def addresses_of(processes):
    ours = {process.pid for process in processes}
    return {end.ip for link in psutil.net_connections() if link.pid in ours for end in (link.laddr, link.raddr) if end}


def end(processes, patience=20):
    """Wait for these processes of ours to end. Kills, and returns, any that do not."""
    strays = []
    for process in psutil.wait_procs(processes, timeout=patience)[1]:
        with suppress(psutil.Error):
            if process.status() != psutil.STATUS_ZOMBIE:
                strays.append(process.cmdline())
                process.kill()
    return strays


def named(text, processes):
    """Those with this text in their command line."""
    found = []
    for process in processes:
        with suppress(psutil.Error):
            found += [process] * (text in " ".join(process.cmdline()))
    return found
