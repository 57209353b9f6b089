import shlex
import subprocess
import sys

import pytest

from pipeline.cli import COMMANDS, main
from pipeline.config.loading import load_experiment, shipped_configs


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate poisson_nosy", "Did you mean 'poisson_noisy'?"),
        ("simulate poisson_noisy --set simulate.operaters=5", "Did you mean 'operators'?"),
        ("simulate poisson_noisy --operators 0", "give a whole number of 1 or more"),
        (
            "simulate poisson_noisy --set 'operator.u0=uniform(1, 0)'",
            "operator.u0: uniform(low, high) needs low ≤ high",
        ),
        ("simulate conservation_laws --operators 1000000000", "free. Lower --operators"),
        ("simulate conservation_laws --pairs 100000 --set grid.t.points=60", "Use fewer pairs"),
        ("simulate poisson_noisy --out /tmp/ray/runtime_resources/working_dir_files/a", "would vanish"),
        ("train", "Make one: python -m pipeline.simulate poisson_noisy"),
        ("train poisson_noisy", "Make it: python -m pipeline.simulate poisson_noisy"),
        ("train --data nowhere.zarr", "There is no store at"),
        ("train --data {store} --minutes -1", "train.minutes: must be greater than 0"),
        ("train --data {store} --minutes 1 --steps 1", "not allowed with"),
        ("train --data {store} --task backward", "has no task 'backward'"),
        ("train --data {store} --name 'a b'", "cannot be a name"),
        ("train conservation_laws --data {store}", "holds another problem"),
        ("train --data {store} --home memory://home", "Set MLFLOW_TRACKING_URI"),
        ("batch-sample", "Train one: python -m pipeline.run"),
        ("batch-sample --model absent", "There is no model named 'absent'"),
        ("batch-sample --model ./absent/folder", "is not a model folder"),
        ("batch-sample --samples 1000000", "report.samples: must be less than or equal to 100000"),
        ("run poisson_noisy --operators 5", "too few operators"),
    ],
)
def test_bad_input_gets_status_2_and_a_mend_before_anything_starts(
    line, message, poisson_store, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("GENICON_HOME", str(tmp_path / "home"))
    verb, *arguments = shlex.split(line.format(store=poisson_store.location))
    assert COMMANDS[verb].main(arguments) == 2
    assert message in capsys.readouterr().err
    assert "ray" not in sys.modules
    assert not (tmp_path / "home").exists()


@pytest.mark.parametrize("line", ["--help", "train --help", "list", "simulate absent", "train absent", "run absent"])
def test_help_and_config_errors_import_nothing_heavy(line):
    program = f"""
import sys
from pipeline.cli import main
sys.argv[1:] = {line.split()}
try:
    main()
finally:
    print("loaded:", *{{"torch", "ray", "mlflow", "numba", "zarr", "pandas"}} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout.endswith("loaded:\n")


def test_list_shows_every_config_and_prints_one_to_start_from(monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(sys, "argv", ["genicon", "list"])
    main()
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines() if line[0] != " "] == [*shipped_configs()]
    monkeypatch.setattr(sys, "argv", ["genicon", "list", "darcy"])
    main()
    (tmp_path / "mine.yaml").write_text(capsys.readouterr().out)
    assert (
        load_experiment(str(tmp_path / "mine.yaml")).settings() == load_experiment("darcy", {"name": "mine"}).settings()
    )


@pytest.mark.parametrize("name", ["darcy", "reaction_diffusion"])
def test_a_preview_writes_only_its_picture(name, tmp_path, capsys):
    assert COMMANDS["simulate"].main([name, "--preview", "--home", str(tmp_path)]) == 0
    assert [str(path) for path in tmp_path.rglob("*.*")] == capsys.readouterr().out.split()


@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143)])
def test_a_stop_that_lands_in_a_finaliser_is_not_lost(name, status):
    program = f"""
import signal, time
from pipeline.runtime.commands import Command

class Unlucky:
    def __del__(self):
        signal.raise_signal(signal.{name})

def execute(arguments):
    Unlucky()
    time.sleep(20)

signal.signal(signal.SIGINT, signal.default_int_handler)
raise SystemExit(Command("waiting", "", lambda parser: None, execute).main([]))
"""
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (status, "Stopped. The same command takes the work up again.\n")
