import json
import re
import time
from pathlib import Path

import numpy as np
import pytest
import zarr

from pipeline.config.loading import load_experiment
from pipeline.registry.client import open_client
from pipeline.runtime.home import Home
from pipeline.stages.simulation import simulate
from pipeline.store import layout
from pipeline.training.checkpoints import Checkpoints
from tests.faults.test_training_on_a_cluster import SETTINGS, resumed_from

ENDLESS = "--minutes 60 --workers 1"


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "SHARD_BYTES", 1)
    return simulate(load_experiment("poisson_noisy", {"simulate.operators": 4096}), str(tmp_path / "store"), 1).location


@pytest.fixture
def home(user):
    return user.work / "genicon_home"


def train(store, budget="--minutes 0.3", workers=None):
    """Without workers, so brief a training stays in the command's own process."""
    return f"python -m pipeline.train --data {store} {budget} {SETTINGS}" + f" --workers {workers}" * bool(workers)


def clocks(home):
    return sorted(home.glob("checkpoints/*/checkpoint_*/clock.json"))


def runs_and_versions(home):
    client = open_client(Home(str(home)))
    runs = client.search_runs([client.get_experiment_by_name("genicon").experiment_id])
    return [run.info.status for run in runs], [int(version.version) for version in client.search_model_versions()]


def test_it_survives_ctrl_c_and_a_kill_and_another_number_of_workers(user, home, store):
    with user.start(train(store, workers=2)) as running:
        first = running.until(lambda: clocks(home))[-1]
        running.press_ctrl_c()
        assert running.finish(130).err.endswith("Stopped. The same command takes the work up again.\n")
    assert runs_and_versions(home) == (["KILLED"], [])
    with user.start(train(store)) as running:
        running.until(lambda: clocks(home)[-1] > first)
        stopped_at = resumed_from(running.kill().err)
    assert 0 < stopped_at < resumed_from(user.run(train(store, workers=1)).err)
    assert runs_and_versions(home) == (["FINISHED"], [1])
    assert not list(home.glob("checkpoints/*"))


def test_other_settings_or_data_never_pick_up_a_checkpoint(user, home, store, poisson_store):
    with user.start(train(store)) as running:
        running.until(lambda: clocks(home))
        running.kill()
    left = clocks(home)
    others = {
        "plan.seed": f"{train(store)} --set train.seed=1",
        "data.0.identity": train(poisson_store.location),
    }
    for number, (change, line) in enumerate(others.items(), start=1):
        with user.start(line) as running:
            running.until(lambda begun=number: len(list(home.glob("checkpoints/*/settings.json"))) > begun)
            time.sleep(3)
            running.press_ctrl_c()
            watched = running.finish(130)
        assert re.search(f"This training starts afresh.*{change}", watched.err)
        assert "Continuing" not in watched.err
    assert set(left) <= set(clocks(home))


def test_a_worse_version_is_registered_but_the_champion_stays(user, home, store):
    icon = "--model icon"
    user.run(f"{train(store, '--steps 100')} {icon}")
    worse = user.run(f"{train(store, '--steps 2')} {icon}")
    assert "Registered as models:/poisson_noisy_icon/2. Version 1 scores better" in worse.err
    assert not json.loads(Path(worse.out.strip(), "model.json").read_text())["spec"]["architecture"]["generative"]
    assert int(open_client(Home(str(home))).get_model_version_by_alias("poisson_noisy_icon", "champion").version) == 1


def test_a_loss_of_nan_stops_it_and_the_last_good_checkpoint_stays(user, home, store):
    with user.start(train(store, ENDLESS)) as running:
        running.until(lambda: clocks(home))
        zarr.open_array(f"{store}/u", mode="r+")[:] = np.finfo(np.float32).max
        failed = running.finish(1)
    kept = clocks(home)[-1]
    assert f"The last good checkpoint, of step {json.loads(kept.read_text())['step']:,}," in failed.err
    assert Checkpoints(str(kept.parent.parent)).latest()["clock.json"] == kept.read_bytes()
    assert runs_and_versions(home) == (["FAILED"], [])
    assert not (home / "models").exists()


def test_a_shard_that_is_damaged_during_training_is_named(user, home, store):
    with user.start(train(store, ENDLESS)) as running:
        running.until("step ")
        Path(store, "k", "c.5.0.0").write_bytes(b"")
        assert f"Shard 5 of {store} is damaged" in running.finish(2).err
    assert runs_and_versions(home) == (["FAILED"], [])


def test_on_a_full_disk_it_says_so_and_can_go_on(user, disk, store):
    line = f"{disk.enter} {train(store)} --home {disk.folder}"
    with user.start(line) as running:
        running.until(lambda: clocks(disk.outside))
        disk.fill()
        assert running.finish(1).err.splitlines()[-1].startswith("error: The disk is full")
    disk.free()
    finished = user.run(line)
    assert resumed_from(finished.err) > 0
    assert "Registered as models:/poisson_noisy/1." in finished.err
