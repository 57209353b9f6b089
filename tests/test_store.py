import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st

from genicon_models import InputError
from pipeline.config.loading import load_experiment
from pipeline.equations.blocks import block_size
from pipeline.stages.simulation import simulate
from pipeline.store import layout
from pipeline.store.reading import Store
from pipeline.store.streaming import ShardStream
from pipeline.store.views import Views
from pipeline.store.writing import plan_store, prepare_store


@pytest.fixture(autouse=True)
def _small_shards(monkeypatch):
    monkeypatch.setattr(layout, "SHARD_BYTES", 1)


def make(location, operators=300, **overrides):
    return simulate(load_experiment("poisson_noisy", {"simulate.operators": operators, **overrides}), str(location), 1)


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_xarray_opens_it_with_the_documented_layout(shock_store):
    data = xarray.open_zarr(shock_store.location)
    assert {name: array.dims for name, array in data.items()} == {
        **dict.fromkeys("abc", ("operator",)),
        "u": ("operator", "pair", "t", "x"),
    }
    assert data["t"].values.tolist() == [0, 0.1, 0.2, 0.3, 0.4, 0.5]
    assert data["x"].values.tolist() == [index / 100 for index in range(100)]
    assert (data.attrs["format_version"], data.attrs["config"]["simulate"]["pairs"]) == (2, 10)


def test_the_catalogue_has_a_row_for_each_operator(tmp_path):
    make(tmp_path)
    catalogue = pd.read_parquet(tmp_path / "catalogue.parquet")
    assert list(catalogue) == ["operator", "u0", "u1", "shard", "split"]
    np.testing.assert_array_equal(catalogue["u0"], xarray.open_zarr(tmp_path)["u0"])
    np.testing.assert_array_equal(catalogue["shard"], np.arange(300) // 128)
    assert catalogue["split"].value_counts().to_dict() == pytest.approx(
        {"train": 270, "validation": 15, "test": 15}, abs=1
    )


@given(st.integers(0, 10**9))
def test_every_short_run_of_operators_holds_each_split(start):
    assert set(layout.split_of(np.arange(start, start + layout.FEWEST_OPERATORS))) == {0, 1, 2}


def test_values_depend_on_neither_shard_size_nor_extension(tmp_path, poisson_store):
    make(tmp_path, operators=200)
    first_shard = (tmp_path / "u" / "c.0.0.0").stat().st_mtime_ns
    assert make(tmp_path, operators=300).layout.shard_size != poisson_store.layout.shard_size
    assert (tmp_path / "u" / "c.0.0.0").stat().st_mtime_ns == first_shard
    xarray.testing.assert_equal(
        xarray.open_zarr(tmp_path), xarray.open_zarr(poisson_store.location).isel(operator=slice(300))
    )


@pytest.mark.parametrize("name", ["darcy", "lotka_volterra", "reaction_diffusion", "viscous_burgers"])
def test_values_do_not_depend_on_the_threads(tmp_path, name):
    experiment = load_experiment(name, {"simulate.pairs": 16})
    experiment = load_experiment(name, {"simulate.pairs": 16, "simulate.operators": 3 * block_size(experiment)})
    one, several = (xarray.open_zarr(simulate(experiment, str(tmp_path / str(n)), n).location) for n in (1, 3))
    xarray.testing.assert_equal(one, several)


def test_asking_for_fewer_operators_drops_none(tmp_path):
    make(tmp_path)
    assert make(tmp_path, operators=50).layout.operators == Store.open_complete(str(tmp_path)).layout.operators == 300


@pytest.mark.parametrize(
    "change", [{"constants.sigma": 0.2}, {"simulate.seed": 1}, {"simulate.pairs": 3}, {"equation.left": "2*u0"}]
)
def test_a_store_of_another_config_is_left_untouched(tmp_path, change):
    make(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"another config: {next(iter(change))} is"):
        make(tmp_path, **change)
    assert contents(tmp_path) == before


def test_a_folder_of_other_things_is_left_untouched(tmp_path):
    (tmp_path / "thesis.tex").write_text("...")
    with pytest.raises(InputError, match="not a store"):
        make(tmp_path)
    assert list(contents(tmp_path)) == [tmp_path / "thesis.tex"]


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGES = [
    Path.unlink,
    lambda path: path.write_bytes(b""),
    lambda path: path.write_bytes(path.read_bytes()[:999]),
    flip_a_bit,
]


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_shard_is_never_read_and_is_repaired(tmp_path, damage):
    store, shard = make(tmp_path), tmp_path / "u" / "c.1.0.0"
    sound = store.read(1, ["u"])["u"]
    damage(shard)
    with pytest.raises(InputError, match=r"Shard 1 .* is damaged"):
        store.read(1, ["u"])
    simulate(load_experiment(str(tmp_path / "config.yaml")), str(tmp_path), 1)
    np.testing.assert_array_equal(store.read(1, ["u"])["u"], sound)


def test_an_unfinished_store_is_refused(tmp_path):
    make(tmp_path)
    (tmp_path / "_marks" / "complete.json").unlink()
    with pytest.raises(InputError, match="incomplete"):
        Store.open_complete(str(tmp_path))


def test_a_store_can_live_at_a_url(poisson_store):
    make("memory://bucket/store.zarr")
    stored = Store.open_complete("memory://bucket/store.zarr").read(1, ["u"])["u"]
    np.testing.assert_array_equal(stored, poisson_store.read(0, ["u"])["u"][128:256])


def test_memory_does_not_grow_with_the_store(tmp_path):
    def peak(operators):
        tracemalloc.start()
        make(tmp_path / str(operators), operators)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    small = peak(512)
    assert peak(5120) < 1.3 * small


@pytest.mark.parametrize("demos_from", ["several_trajectories", "one_trajectory"])
def test_frame_views_give_distinct_neighbouring_frames(shock_store, demos_from):
    views = Views(
        load_experiment("conservation_laws", {"simulate.pairs": 10, "tasks.forward.demos_from": demos_from}),
        ["forward"],
    )
    shard = shock_store.read(0, ["u"])
    taken = views.take(shard, np.array([3]), "forward", 5, np.random.default_rng(0))
    places = [tuple(np.argwhere((shard["u"][3] == state).all(axis=-1))[0]) for state in taken["u"][0]]
    np.testing.assert_array_equal(taken["u_next"][0], [shard["u"][3, pair, frame + 1] for pair, frame in places])
    assert len(set(places)) == 5
    assert len({pair for pair, _ in places}) == (1 if demos_from == "one_trajectory" else 5)


def test_range_views_cut_the_grid(rig_store):
    views = Views(rig_store.experiment, ["forward", "extend"])
    taken = views.take(rig_store.read(0, views.sources), np.arange(4), "extend", 3, np.random.default_rng(0))
    assert [views.variables[name].axes[0].domain for name in ("near", "far")] == [(0, 0.9), (1, 2)]
    np.testing.assert_array_equal(np.concatenate([taken["near"], taken["far"]], axis=-1), taken["u"])


def test_lanes_stream_their_own_shards_and_only_training_operators(tmp_path):
    store = make(tmp_path, operators=700)
    owner = {
        curve.tobytes(): operator
        for operator, curves in enumerate(xarray.open_zarr(tmp_path)["u"].values)
        for curve in curves
    }
    stream = ShardStream([store], [Views(store.experiment, ["forward"])], lanes=2, prompts_per_lane=32, seed=0)
    for lane in range(2):
        prompts = np.concatenate(
            [stream(step, lane, "forward", 32, 3, np.random.default_rng(step))["u"] for step in range(30)]
        )
        operators = np.array([[owner[curve.tobytes()] for curve in prompt] for prompt in prompts])
        assert (operators == operators[:, :1]).all()
        assert set(layout.split_of(operators[:, 0])) == {0}
        assert set(operators[:, 0] // 128) == set(range(lane, 6, 2))
        assert stream.held.cache_info().currsize <= 2 * 2


@pytest.mark.parametrize(("task", "answer"), [("forward", "u_next"), ("reverse", "u")])
def test_no_demo_from_the_same_trajectory_shows_the_answer(shock_store, task, answer):
    settings = {"simulate.pairs": 10, f"tasks.{task}.demos_from": "one_trajectory"}
    views = Views(load_experiment("conservation_laws", settings), [task])
    taken = views.take(shock_store.read(0, ["u"]), np.arange(50), task, 4, np.random.default_rng(0))
    for shown in taken.values():
        assert not (shown[:, :-1] == taken[answer][:, -1:]).all(axis=-1).any()


def test_a_task_with_a_long_lag_does_not_narrow_the_others(shock_store):
    leap = {"views.last": {"of": "u", "frame": {"t": 5}}, "tasks.leap": {"condition": ["u"], "qoi": ["last"]}}
    views = Views(
        load_experiment("conservation_laws", {"simulate.pairs": 10, "train.network": "compact", **leap}),
        ["forward", "leap"],
    )
    shard = shock_store.read(0, ["u"])
    for task, frames in {"forward": {0, 1, 2, 3, 4}, "leap": {0}}.items():
        states = views.take(shard, np.zeros(20, int), task, 5, np.random.default_rng(0))["u"].reshape(-1, 100)
        assert {np.argwhere((shard["u"][0] == state).all(axis=-1))[0, 1] for state in states} == frames


def test_an_abandoned_extension_is_undone_by_the_original_command(tmp_path):
    before = make(tmp_path).read(2, ["u"])["u"]
    prepare_store(plan_store(load_experiment("poisson_noisy", {"simulate.operators": 10**4}), str(tmp_path)))
    assert make(tmp_path).layout.operators == 300
    np.testing.assert_array_equal(Store.open_complete(str(tmp_path)).read(2, ["u"])["u"], before)


def test_shards_without_a_training_operator_are_passed_over(tmp_path):
    store = make(tmp_path, operators=12, **{"simulate.pairs": 1400})
    stream = ShardStream([store], [Views(store.experiment, ["forward"])], lanes=1, prompts_per_lane=64, seed=0)
    assert (store.layout.shard_size, len(stream.shards)) == (1, 11)
    assert {stream(step, 0, "forward", 64, 2, np.random.default_rng(0))["u"].shape for step in range(12)} == {
        (64, 2, 101)
    }


def test_demos_from_either_are_of_one_trajectory_in_half_of_the_prompts():
    views = Views(load_experiment("conservation_any_flux"), ["forward"])
    labels = np.broadcast_to(100 * np.arange(7)[:, None, None] + np.arange(16)[:, None], (1, 7, 16, 100))
    taken = views.take({"u": labels.astype(np.float32)}, np.zeros(400, int), "forward", 7, np.random.default_rng(0))
    trajectories, frames = np.divmod(taken["u"][..., 0], 100)
    together = np.ptp(trajectories, axis=1) == 0
    assert together.mean() == pytest.approx(0.5, abs=0.08)
    assert (np.diff(frames[together]) > 0).all()
    assert (np.sort(trajectories[~together]) == np.arange(7)).all()
