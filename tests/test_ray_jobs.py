"""Commands submitted to a Ray head that this file starts, and ends, itself."""

import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack

import psutil
import pytest
import xarray

from pipeline.config.loading import load_experiment
from pipeline.stages.simulation import simulate
from tests.helpers import ROOT
from tests.test_user_function import CONFIG, SOLVER
from tests.watching import User, end


def free_ports(count):
    with ExitStack() as held:
        return [held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("jobs"))
    (user.home / "ray_bootstrap_config.yaml").write_text("{}")
    (user.work / "conf").symlink_to(ROOT / "conf")
    user.environment |= {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": "for-this-test-only",
    }
    return user


@pytest.fixture(scope="module")
def address(user):
    gcs, dashboard, agent, client = free_ports(4)
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
        ports = [
            f"--port={gcs}",
            f"--dashboard-port={dashboard}",
            f"--dashboard-agent-listen-port={agent}",
            f"--ray-client-server-port={client}",
        ]
        command = ["ray", "start", "--head", "--block", f"--temp-dir={scratch}", *ports]
        head = psutil.Popen(
            command,
            cwd=user.work,
            env=user.environment | {"PYTHONUNBUFFERED": "1"},
            stdout=log,
            stderr=subprocess.STDOUT,
        )
        try:
            deadline = time.monotonic() + 120
            while "--block" not in (printed := (log.seek(0), log.read())[1]):
                assert head.poll() is None, printed
                assert time.monotonic() < deadline, printed
                time.sleep(0.5)
            yield f"http://127.0.0.1:{dashboard}"
        finally:
            family = [head, *head.children(recursive=True)]
            head.terminate()
            end(family)


def test_simulate_runs_as_a_submitted_job(user, address):
    user.run(
        f"ray job submit --address {address} -- python -m pipeline.simulate conf/conservation_laws.yaml --operators 70"
    )
    stored = xarray.open_zarr(user.work / "genicon_home" / "stores" / "conservation_laws.zarr")["u"]
    assert stored.shape == (70, 100, 6, 100)
    assert stored.notnull().all()
    assert user.attempts_to_leave_loopback == []


def test_a_file_beside_the_config_reaches_the_workers(user, address, tmp_path):
    """The workers start in another folder, and the files are gone before they do. Some draws blow up."""
    (tmp_path / "mine.yaml").write_text(CONFIG)
    (tmp_path / "decay.py").write_text(SOLVER.replace("+ offset", "+ np.sqrt(offset - start[0])"))
    (tmp_path / "formulas.py").write_text("import numpy\nfade = lambda z: numpy.exp(-z)\n")
    (tmp_path / "spread.py").write_text(f"""
import os
from pipeline.config.loading import load_experiment
from pipeline.runtime import spreading
from pipeline.stages.simulation import simulate
from pipeline.store import layout

experiment = load_experiment("{tmp_path}/mine.yaml", {{"simulate.operators": 1000}})
os.remove("{tmp_path}/decay.py"), os.remove("{tmp_path}/formulas.py")
spreading.WORTH_RUNNING_RAY_SECONDS, layout.SHARD_BYTES = 0, 1
simulate(experiment, "{tmp_path}/spread", None)
""")
    here = simulate(
        load_experiment(str(tmp_path / "mine.yaml"), {"simulate.operators": 1000}), str(tmp_path / "here"), 1
    )
    submitted = user.run(f"ray job submit --address {address} -- python {tmp_path}/spread.py")
    assert "Ray worker" in submitted.out
    assert here.redraws().blew_up > 0
    assert str(here.redraws()) in submitted.out
    xarray.testing.assert_equal(xarray.open_zarr(tmp_path / "spread"), xarray.open_zarr(here.location))


def test_an_http_address_submits_the_command_and_returns_its_status(user, address):
    submitted = user.run("python -m pipeline.simulate poisson_nosy", status=2, RAY_ADDRESS=address)
    assert "Submitted as job" in submitted.err
    assert "Did you mean 'poisson_noisy'?" in submitted.err
