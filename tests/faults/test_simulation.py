import random
import re
import signal
import time

import pytest
import xarray

from pipeline.config.loading import load_experiment
from pipeline.stages.simulation import simulate
from tests.faults.stack import cluster_of

OPERATORS, SOLUTIONS = 1100, 110_000
SIMULATE = f"python -m pipeline.simulate conservation_laws --operators {OPERATORS}"
STORE = "stores/conservation_laws.zarr"


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    experiment = load_experiment("conservation_laws", {"simulate.operators": OPERATORS})
    return xarray.open_zarr(simulate(experiment, str(tmp_path_factory.mktemp("unbroken")), 2).location)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with cluster_of(tmp_path_factory.mktemp("cluster"), nodes=2, cpus=1) as cluster:
        yield cluster


@pytest.fixture
def store(user):
    return user.work / "genicon_home" / STORE


def marks(store):
    return {path: path.stat().st_mtime_ns for path in store.glob("_marks/[0-9]*.json")}


def simulated(watched):
    found = re.search(r"Simulated ([\d,]+) solutions", watched.err)
    return int(found[1].replace(",", "")) if found else 0


def test_killed_at_random_moments_it_finishes_only_what_is_missing(user, store, unbroken):
    moments = random.Random(0)
    for _ in range(5):
        with user.start(f"{SIMULATE} --workers 1") as running:
            running.until("shards, at")
            time.sleep(moments.uniform(0, 1.2))
            running.kill()
    with user.start(f"{SIMULATE} --workers 1") as running:
        running.until(lambda: marks(store))
        running.kill()
    done = marks(store)
    assert "is incomplete" in user.run(f"python -m pipeline.train --data '{store}'", status=2).err
    assert 0 < simulated(user.run(SIMULATE)) < SOLUTIONS
    assert done.items() < marks(store).items()
    xarray.testing.assert_equal(xarray.open_zarr(store), unbroken)
    assert not [*store.rglob("*.partial"), *store.glob(".lock*")]


def test_two_runs_on_one_store_take_turns(user, store, unbroken):
    with user.start(SIMULATE) as first, user.start(SIMULATE) as second:
        both = [first.finish(), second.finish()]
    assert sorted(map(simulated, both)) == [0, SOLUTIONS]
    xarray.testing.assert_equal(xarray.open_zarr(store), unbroken)


def test_of_two_configs_for_one_store_only_one_is_written(user, store, unbroken):
    with user.start(SIMULATE) as first:
        first.until("shards, at")
        assert "made from another config" in user.run(f"{SIMULATE} --seed 9", status=2).err
        first.finish()
    xarray.testing.assert_equal(xarray.open_zarr(store), unbroken)


@pytest.mark.parametrize(("ending", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143)])
def test_stopped_it_says_so_and_can_go_on(user, store, unbroken, ending, status):
    with user.start(SIMULATE) as running:
        running.until(lambda: marks(store))
        running.process.send_signal(ending)
        assert running.finish(status).err.endswith("Stopped. The same command takes the work up again.\n")
    assert 0 < simulated(user.run(SIMULATE)) < SOLUTIONS
    xarray.testing.assert_equal(xarray.open_zarr(store), unbroken)


def test_on_a_full_disk_it_says_so_and_can_go_on(user, disk, unbroken):
    line = f"{disk.enter} {SIMULATE} --home {disk.folder}"
    with user.start(line) as running:
        running.until(lambda: marks(disk.outside / STORE))
        disk.fill()
        assert running.finish(1).err.splitlines()[-1].startswith(f"error: The disk is full under {disk.folder}")
    disk.free()
    assert 0 < simulated(user.run(line)) < SOLUTIONS
    xarray.testing.assert_equal(xarray.open_zarr(disk.outside / STORE), unbroken)


def test_on_s3_a_killed_run_is_finished_by_two_others(cluster, unbroken):
    line = f"{SIMULATE} --out {(store := cluster.at('twice.zarr'))}"
    with cluster.start(line) as running:
        running.until(lambda: cluster.files.exists(f"{store}/_marks/1.json"))
        cluster.driver("simulate").kill()
        running.until(lambda: running.process.poll())
    with cluster.start(line) as first, cluster.start(line) as second:
        both = [first.finish(), second.finish()]
    assert min(map(simulated, both)) == 0 < max(map(simulated, both)) < SOLUTIONS
    xarray.testing.assert_equal(xarray.open_zarr(cluster.files.get_mapper(store)), unbroken)


def test_a_lost_node_costs_only_time(cluster, unbroken):
    store = cluster.at(STORE)
    with cluster.start(SIMULATE.replace(str(OPERATORS), str(3 * OPERATORS))) as running:
        running.until(lambda: len(cluster.running("ray::_apply")) == 2)
        cluster.lose("node0")
        assert simulated(running.finish()) > 2.9 * SOLUTIONS
    there = xarray.open_zarr(cluster.files.get_mapper(store))
    assert there["u"].notnull().all()
    xarray.testing.assert_equal(there.isel(operator=slice(OPERATORS)), unbroken)
