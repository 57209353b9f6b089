import json
import re

import pandas as pd
import pytest
import xarray

from genicon_models.folder import write_model
from pipeline.config.loading import load_experiment
from pipeline.sampling.output import FILES
from pipeline.stages.simulation import simulate
from tests.faults.stack import cluster_of
from tests.helpers import train_here
from tests.watching import User


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    experiment = load_experiment("poisson_noisy", {"simulate.operators": 60_000, "simulate.pairs": 4})
    store = simulate(experiment, str(folder / "store"), 1)
    write_model(folder / "model", train_here(store, steps=20, batch=8, width=32, depth=1).model, {})
    return folder


@pytest.fixture(scope="module")
def sample(inputs):
    sizes = "--operators 3000 --samples 1024 --keep-samples 8"
    return f"python -m pipeline.batch_sample --model {inputs}/model --data {inputs}/store {sizes}"


@pytest.fixture(scope="module")
def unbroken(sample, tmp_path_factory):
    user = User(tmp_path_factory.mktemp("unbroken"))
    user.run(f"{sample} --workers 1 --out out")
    return user.work / "out"


def parts(folder):
    return [path for path in folder.glob("**/.unfinished/*/[0-9]*") if path.name.isdecimal()]


def assert_same(folder, unbroken, **tolerance):
    assert {path.name for path in folder.iterdir()} == set(FILES)
    summaries = [pd.read_parquet(each / "summary.parquet") for each in (folder, unbroken)]
    pd.testing.assert_frame_equal(*summaries, **tolerance or {"check_exact": True})
    if not tolerance:
        xarray.testing.assert_equal(*(xarray.open_zarr(each / "samples.zarr") for each in (folder, unbroken)))
        assert (folder / "observables.csv").read_bytes() == (unbroken / "observables.csv").read_bytes()
        metrics = [json.loads((each / "metrics.json").read_text()) | {"created": ""} for each in (folder, unbroken)]
        assert metrics[0] == metrics[1]


def test_killed_and_interrupted_it_is_completed_by_the_same_command(user, sample, unbroken):
    line, reports = f"{sample} --workers 1", user.work / "genicon_home" / "reports"
    with user.start(line) as running:
        running.until(lambda: len(parts(reports)) > 3)
        running.kill()
    (folder,) = reports.iterdir()
    saved = len(parts(folder))
    with user.start(line) as running:
        running.until(lambda: len(parts(reports)) > saved)
        running.press_ctrl_c()
        assert "Stopped." in running.finish(130).err
    assert [path.name for path in folder.iterdir()] == [".unfinished"]
    parts(folder)[0].write_bytes(b"cut short")
    finished = user.run(line)
    assert int(re.search(r"Continuing: (\d+) of", finished.err)[1]) > saved
    assert finished.out.strip() == str(folder / "report.html")
    assert_same(folder, unbroken)


def test_on_a_full_disk_it_says_so_and_can_go_on(user, disk, sample, unbroken):
    line = f"{disk.enter} {sample} --workers 1 --out {disk.folder}/out"
    with user.start(line) as running:
        running.until(lambda: parts(disk.outside))
        disk.fill()
        assert running.finish(1).err.splitlines()[-1].startswith("error: The disk is full")
    assert [path.name for path in (disk.outside / "out").iterdir()] == [".unfinished"]
    disk.free()
    assert "Continuing" in user.run(line).err
    assert_same(disk.outside / "out", unbroken)


def test_on_a_cluster_it_survives_a_lost_node_and_a_killed_driver(sample, unbroken, tmp_path):
    with cluster_of(tmp_path, nodes=2, cpus=1) as cluster:
        line = f"{sample} --out {(out := cluster.at('out'))}"
        with cluster.start(line) as running:
            running.until(lambda: len(cluster.running("ray::_apply")) == 2)
            cluster.lose("node0")
            running.until(lambda: len(cluster.files.find(f"{out}/.unfinished")) > 20)
            cluster.driver("batch_sample").kill()
            running.until(lambda: running.process.poll())
        assert all("/.unfinished" in name for name in cluster.files.find(out))
        assert "Continuing" in cluster.run(line).err
        cluster.files.get(out, str(tmp_path / "copy"), recursive=True)
    # The nodes have other numbers of threads.
    assert_same(tmp_path / "copy", unbroken, atol=1e-5)
