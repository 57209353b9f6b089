from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray

from pipeline.cli import COMMANDS
from pipeline.importing.dealing import Deal
from pipeline.importing.source import Operator, Source
from pipeline.store import layout
from pipeline.store.reading import Store
from pipeline.store.views import Views
from tests.helpers import reference_file, train_here

X = np.linspace(0, 2, 9)


def curves(operators=40, pairs=6, points=X):
    """u = a·k, with a of each operator."""
    random = np.random.default_rng(0)
    a = random.uniform(1, 2, operators)
    k = random.normal(size=(operators, pairs, 1)) + random.normal(size=(operators, pairs, 1)) * np.sin(points)
    return a, k.astype(np.float32), (a[:, None, None] * k).astype(np.float32)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def import_files(*arguments, status=0):
        assert COMMANDS["import"].main([*map(str, arguments), "--out", "store"]) == status
        return Store.open_complete("store") if status == 0 else None

    return import_files


def opened(store):
    return xarray.open_zarr(store.location).load()


def long_table(k, u, points=X):
    operator, pair, point = np.indices(k.shape).reshape(3, -1)
    return pd.DataFrame({"prompt": operator, "pair": pair, "x": points[point], "k": k.ravel(), "u": u.ravel()})


def save_npz(a, k, u):
    np.savez_compressed("data.npz", x=X[None], a=a, u=u, k=k, settings={"by": "me"})
    return ["data.npz"]


def save_npz_in_two(a, k, u):
    np.savez("one.npz", x=X, k=k[:7], u=u[:7])
    np.savez("two.npz", x=X, k=k[7:], u=u[7:])
    return ["one.npz", "two.npz"]


def save_npy(a, k, u):
    for name, values in {"x": X, "k": k, "u": u}.items():
        np.save(name, values)
    return ["k.npy", "u.npy", "x.npy"]


def save_hdf5(a, k, u):
    with h5py.File("data.h5", "w") as file:
        file.create_group("data").update(x=X, k=k, u=u)
    return ["data.h5"]


def save_icon(a, k, u):
    with h5py.File("data.h5", "w") as file:
        for index in range(len(a)):
            keys = np.broadcast_to(X[:, None].astype(np.float32), (6, 9, 1))
            file.create_group(str(index)).update(
                cond_k=keys, cond_v=k[index, ..., None], qoi_k=keys, qoi_v=u[index, ..., None], equation="scaling"
            )
    return ["data.h5", "--columns", "cond=k,qoi=u"]


def save_parquet(a, k, u):
    long_table(k, u).to_parquet("data.parquet")
    return ["data.parquet"]


def save_csv(a, k, u):
    table = long_table(k.astype(float), u.astype(float)).rename(columns={"prompt": "Rig", "x": "Depth (m)"})
    table.assign(notes="fine").to_csv("data.csv", sep=";", decimal=",", index=False, encoding="utf-16")
    return ["data.csv", "--columns", "Rig=prompt,Depth (m)=x"]


@pytest.mark.parametrize("save", [save_npz, save_npz_in_two, save_npy, save_hdf5, save_icon, save_parquet, save_csv])
def test_every_kind_of_file_gives_the_same_store(run, save, monkeypatch):
    monkeypatch.setattr(layout, "SHARD_BYTES", 1000)
    a, k, u = curves(300)
    store = run(*save(a, k, u))
    found = opened(store)
    assert store.layout.shards > 1
    assert found["u"].dims == ("operator", "pair", "x")
    for name, values in {"x": X, "k": k, "u": u}.items():
        np.testing.assert_array_equal(found[name], values)
    assert store.experiment.tasks["forward"].model_dump(include={"condition", "qoi"}) == {
        "condition": ["k"],
        "qoi": ["u"],
    }
    assert not store.experiment.has_point_noise("u")


def test_an_imported_store_trains_without_a_simulator(run):
    a, k, u = curves(400)
    store = run(*save_npz(a, k, u))
    np.testing.assert_allclose(pd.read_parquet("store/catalogue.parquet")["a"], a, rtol=1e-6)
    model = train_here(store, steps=250, batch=32, width=32, depth=2, learning_rate=1e-2)
    demos = [{"k": (X, shape), "u": (X, 1.8 * shape)} for shape in (1 + np.sin(X), -np.sin(X) - 0.5, 1 + 0 * X)]
    np.testing.assert_allclose(model.sample(demos, {"k": (X, 1.5 * np.sin(X))}).mean, 2.7 * np.sin(X), atol=0.25)


def save_pdebench(name, speed, count=100):
    x, t = (np.arange(64, dtype=np.float32) + 0.5) / 64, np.arange(12, dtype=np.float32) / 10
    tensor = np.sin(2 * np.pi * (x - speed * t[:11, None] + np.random.default_rng(0).random((count, 1, 1))))
    with h5py.File(name, "w") as file:
        file.update({"tensor": tensor.astype(np.float32), "x-coordinate": x, "t-coordinate": t})
        file.attrs["beta"] = speed
    return tensor.astype(np.float32)


def test_pdebench_files_are_cut_into_operators_and_lose_no_trajectory(run):
    tensors = [save_pdebench(f"{speed}.hdf5", speed) for speed in (0.1, 0.4, 0.7)]
    store = run("0.1.hdf5", "0.4.hdf5", "0.7.hdf5", "--periodic", "x", "--every", "x=2")
    found, views = opened(store), Views(store.experiment, ["forward"])
    assert found.sizes["operator"] >= layout.FEWEST_OPERATORS
    np.testing.assert_allclose(found["t"], np.arange(11) / 10, atol=1e-7)
    assert (list(views.variables), views.variables["u"].axes[0].period) == (["u", "u_next"], pytest.approx(1))
    for speed, tensor in zip((0.1, 0.4, 0.7), tensors, strict=True):
        stored = found["u"].values[np.isclose(found["beta"], speed)].reshape(-1, 11 * 32)
        np.testing.assert_array_equal(np.unique(stored, axis=0), np.unique(tensor[..., ::2].reshape(100, -1), axis=0))


def test_the_pieces_of_one_operator_stay_in_one_split(run):
    run(*save_npz(*curves(100, 12)), "--pairs", "4")
    splits = pd.read_parquet("store/catalogue.parquet").groupby("origin")["split"].nunique()
    assert (len(splits), (splits > 1).sum() <= 2) == (100, True)


def test_icon_terms_become_variables_of_their_own(run):
    """The control lacks the last time, and the initial value is marked by a second key."""
    _, c, u = curves(3)
    keys = np.array([*([time, 0] for time in X[:-1]), [0, 1]])
    with h5py.File("ode.h5", "w") as file:
        for index in range(3):
            file.create_group(f"ode_{index}").update(
                cond_k=np.tile(keys, (6, 1, 1)),
                cond_v=np.concatenate([c[index, :, :-1], u[index, :, :1]], axis=1)[..., None],
                qoi_k=np.tile(X[:, None], (6, 1, 1)),
                qoi_v=u[index, ..., None],
            )
    store = run("ode.h5", "--columns", "x=t,cond=c,cond_2=u0,qoi=u")
    views = Views(store.experiment, ["forward"])
    assert {name: variable.shape for name, variable in views.variables.items()} == {"c": (8,), "u0": (), "u": (9,)}
    np.testing.assert_array_equal(opened(store)["u0"], u[..., 0])
    np.testing.assert_array_equal(opened(store)["c"][..., :-1], c[..., :-1])


def test_a_table_of_uneven_noisy_runs(run):
    random = np.random.default_rng(0)
    rows = [
        (rig, pair, time, dose, 3 * dose * time, dose * time + random.normal(0, 0.5))
        for rig in range(5)
        for pair, dose in enumerate(random.uniform(1, 2, 4))
        for time in np.sort([0, 10, *random.uniform(0, 10, 18)])
    ]
    pd.DataFrame(rows, columns=["prompt", "Subject", "Time", "dose", "line", "conc"]).to_csv("runs.csv", index=False)
    store = run("runs.csv", "--set", "units.t=h")
    found = opened(store)
    assert (found["dose"].dims, store.experiment.equation.noisy) == (("operator", "pair"), ["conc"])
    assert np.nanmax(np.abs(found["line"] - 3 * found["dose"] * found["t"])) < 1e-4
    assert 0.25 < float(found["line"].notnull().mean()) < 0.6


def test_a_row_of_totals_is_not_taken_for_an_operator(run, capsys):
    long_table(*curves(2)[1:]).to_csv("data.csv", index=False)
    Path("data.csv").write_text(Path("data.csv").read_text() + "Total,270,108,3.1,4.2\n")
    run("data.csv", status=2)
    assert "prompt 'Total' has one pair" in capsys.readouterr().err


def test_like_a_model_puts_the_data_on_its_grid(run):
    points = np.linspace(0, 0.5, 6)
    np.savez("half.npz", x=points, k=np.ones((2, 3, 1)) * points, u=np.ones((2, 3, 1)) * 2 * points)
    found = opened(run("half.npz", "--like", "pretrained:poisson_noisy"))
    np.testing.assert_allclose(found["u"][0, 0, :51], np.arange(51) / 50, atol=1e-6)
    assert found["u"][..., 56:].isnull().all()


def test_outside_arrays_without_coordinates(run):
    file = reference_file("weno_cubic.npz")
    found = opened(run(file, "--periodic", "x", "--set", "grid.t.to=0.5", "--set", "grid.x.to=1"))
    np.testing.assert_allclose(found["u"], np.load(file)["u"], rtol=1e-6)
    np.testing.assert_allclose(found["x"], np.arange(100) / 100)


def test_the_same_command_repairs_a_store_and_other_data_do_not_replace_it(run, tmp_path, capsys):
    a, k, u = curves()
    store = run(*save_npz(a, k, u))
    (tmp_path / "store" / "u" / store.key_of("u", 0)).write_bytes(b"cut short")
    np.testing.assert_array_equal(opened(run("data.npz"))["u"], u)
    run(*save_npz(a, k, 2 * u), status=2)
    np.testing.assert_array_equal(opened(store)["u"], u)
    assert COMMANDS["simulate"].main(["store/config.yaml", "--out", "store"]) == 2
    assert "no equation to simulate" in capsys.readouterr().err


def with_infinity(u):
    u[31, 2, 4] = np.inf
    return {"x": X, "k": u * 0.5, "u": u}


@pytest.mark.parametrize(
    ("arrays", "options", "message"),
    [
        (with_infinity, [], "operator 31, pair 2: k is infinite"),
        (lambda u: {"u": u[0]}, [], "give arrays of the shape (operator, pair, point)"),
        (lambda u: {"u": np.array([{}], object)}, [], "It has u (0,)"),
        (lambda u: {"u": u * 1j, "k": u}, [], "The data have only k"),
        (lambda u: {"u": u, "x": X, "y": X}, [], "--axes u=x"),
        (lambda u: {"u": u, "k": u, "x": X[::-1]}, ["--axes", "u=x"], "in rising order"),
        (lambda u: {"u": u, "x": X}, ["--qoi", "v"], "no variable 'v'"),
        (lambda u: {"u": u, "k": u, "x": X}, ["--pairs", "7"], "has only 6 pairs"),
        (lambda u: {"u": u, "k": u, "x": X}, ["--set", "grid.x.points=5"], "the data decide"),
        (lambda u: {"u": u, "x": X}, ["--like", "pretrained:poisson_noisy"], "the model needs k"),
        (lambda u: {"u": u, "k": u, "x": X}, ["--like", "pretrained:poisson_noisy"], "outside the model's domain"),
    ],
)
def test_bad_data_get_the_cause_and_leave_no_store(run, arrays, options, message, capsys):
    np.savez("data.npz", **arrays(curves()[2]))
    run("data.npz", *options, status=2)
    assert message in capsys.readouterr().err
    assert Store.open("store") is None


@pytest.mark.parametrize("name", ["data.npz", "data.npy", "data.h5", "data.parquet", "data.csv"])
@pytest.mark.parametrize("content", [b"", b"\x93NUMPY\x01\x00 cut short"])
def test_a_damaged_file_is_named(run, tmp_path, name, content, capsys):
    (tmp_path / name).write_bytes(content)
    run(name, status=2)
    assert name in capsys.readouterr().err


def test_each_operator_is_looked_at_a_fixed_number_of_times():
    class Counted(dict):
        looks = 0

        def __iter__(self):
            Counted.looks += 1
            return super().__iter__()

    operator = Operator("one", 2, lambda pairs: {"u": np.ones((2, 9))}, Counted(a=1.0))
    deal = Deal.of(Source({"x": X}, {"u": ("x",)}, [operator] * 200), None)
    assert deal.shard(range(200))["a"].sum() == 200
    assert Counted.looks <= 3 * 200
