"""How models take several variables, two coordinates, gaps, noise and half-finished runs."""

import numpy as np
import pandas as pd
import pytest
import torch
import xarray

from genicon_models import InputError, load
from genicon_models.components import Components
from genicon_models.folder import write_model
from genicon_models.spec import Axis, Variable, lattice
from pipeline.registry.models import FoundModel
from pipeline.sampling.jobs import Options
from pipeline.stages.sampling import from_table, sample
from pipeline.stages.simulation import simulate
from pipeline.tables.layouts import Layout
from tests.equations import axis, experiment
from tests.helpers import stored_pairs, train_here

X, Y, T = np.linspace(0, 1, 12), np.linspace(0, 2, 8), np.linspace(0, 1, 21)
QUICK = {"batch": 32, "width": 32, "depth": 1, "learning_rate": 1e-2}


def trained(folder, grid, solutions, task, training, **sections):
    equation = {"kind": "closed_form", "solutions": solutions}
    config = experiment(grid, equation, tasks={"forward": task}, simulate={"operators": 2000, "pairs": 9}, **sections)
    store = simulate(config, str(folder), 1)
    return store, train_here(store, **QUICK | training)


@pytest.fixture(scope="module", params=[1, 6], ids=["one token", "tiles"])
def plate(request, tmp_path_factory):
    """A function of two coordinates, from one of both, one of the second, and an unknown gain."""
    return trained(
        tmp_path_factory.mktemp("plate"),
        {"x": axis(0, 1, 12), "y": axis(0, 2, 8)},
        {"u": "gain*f + x*edge"},
        {"condition": ["f", "edge"], "qoi": ["u"]},
        {"steps": 300, "patches": request.param, "batch": 16},
        operator={"gain": "uniform(0.8, 1.2)"},
        pair={"f": "gp(1, 1.5, over=[x, y])", "edge": "gp(1, 2, over=y)"},
    )


def ask_plate(store, row):
    *demos, last = stored_pairs(store, "forward", 4, row)
    return demos, {name: last[name] for name in ("f", "edge")}, last["u"][1]


def test_a_plane_is_learned_from_all_points_or_from_scattered_ones(plate):
    store, model = plate
    errors, some = [], np.random.default_rng(0).permutation(96)[:40]
    for row in store.layout.rows_in(0, "test")[:12]:
        demos, question, truth = ask_plate(store, row)
        thinned = question | {"f": tuple(part[some] for part in question["f"])}
        errors.append([np.abs(model.sample(demos, one, samples=32).mean - truth).mean() for one in (question, thinned)])
    # Values are of size 1.
    assert (np.mean(errors, axis=0) < 0.15).all()


def test_rows_lattices_and_tables_of_a_plane_agree(plate, tmp_path):
    store, model = plate
    demos, question, _ = ask_plate(store, 0)
    wanted = {"x": [0.05, 0.5, 1.0], "y": [0.3, 1.9]}
    by_rows = model.sample(demos, question, at=lattice([np.array(along) for along in wanted.values()]))

    write_model(tmp_path / "model", model.model, {})
    gridded = question | {"f": ({"y": Y, "x": X}, question["f"][1].reshape(12, 8))}
    np.testing.assert_allclose(
        load(tmp_path / "model").sample(demos, gridded, at=wanted).samples, by_rows.samples, atol=1e-5
    )

    rows = [
        pd.DataFrame(
            dict(zip(model.spec.variables[name].coordinates, np.reshape(points, (len(values), -1)).T, strict=True))
            | {name: values, "pair": index}
        )
        for index, pair in enumerate([*demos, question])
        for name, (points, values) in pair.items()
    ]
    pd.concat(rows).sample(frac=1, random_state=0).to_csv(table := str(tmp_path / "table.csv"), index=False)
    found = FoundModel(predictor=model, label="plate")
    asked = from_table(
        found,
        table,
        Layout.of(model),
        ["x=0.05,0.5,1", "y=0.3,1.9"],
        False,
        Options(samples=256, seed=0, exceed=["max(u*x)>0"]),
    )
    sample(found, asked, str(tmp_path / "out"), 1)
    summary, samples = (
        pd.read_csv(tmp_path / "out" / "summary.csv"),
        xarray.open_zarr(tmp_path / "out" / "samples.zarr"),
    )
    np.testing.assert_allclose(summary["mean"], by_rows.mean, atol=1e-5)
    np.testing.assert_array_equal(summary[["x", "y"]], by_rows.points["u"])
    np.testing.assert_array_equal(np.stack([samples["x"][0], samples["y"][0]], axis=1), by_rows.points["u"])
    chance = ((by_rows.samples * by_rows.points["u"][:, 0]).max(axis=1) > 0).mean()
    assert pd.read_csv(tmp_path / "out" / "observables.csv")["probability"].item() == pytest.approx(chance, abs=0.01)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        ((X, X), r"rows of \(x, y\)"),
        (({"x": X, "y": Y}, np.zeros((8, 12))), r"shape \(12, 8\), received \(8, 12\)"),
        (([[0.5, 2.5]], [1]), "y = 2.5 is outside"),
    ],
)
def test_a_misshapen_plane_is_refused(plate, f, message):
    with pytest.raises(InputError, match=message):
        plate[1].sample([], {"f": f, "edge": (Y, Y)})


@pytest.fixture(scope="module")
def lines(tmp_path_factory):
    """Two QoIs that share a slope of the pair's own. One is seen at a few noisy points."""
    return trained(
        tmp_path_factory.mktemp("lines"),
        {"t": axis(0, 1, 21)},
        {"u": "level + slope*t", "v": "-slope*t"},
        {"condition": [], "qoi": ["u", "v"]},
        # The score says little about the noise's size, so at a higher rate that wanders by a quarter.
        {"steps": 900, "learning_rate": 3e-3},
        operator={"level": "normal(0, 1)"},
        pair={"slope": "normal(0, 1)"},
        observe={"u": {"noise_per_point": 0.3, "points": [8, 12]}},
    )


def line_demos(level):
    random = np.random.default_rng(0)
    return [
        {"u": (T[::2], level + slope * T[::2] + random.normal(0, 0.3, 11)), "v": (T, -slope * T)}
        for slope in (-1.1, 0.2, 0.9)
    ]


def test_point_noise_is_learned_and_stays_out_of_the_mean(lines):
    prediction = lines[1].sample(line_demos(0.7), {}, at=[0.5, 0.501, 0.502], samples=2000)
    u = prediction["u"]
    assert np.diff(u.samples).std() / np.sqrt(2) == pytest.approx(0.3, rel=0.15)
    assert np.diff(prediction["v"].samples).std() < 0.01
    assert np.ptp(u.mean) < 1e-3
    assert u.mean[0] == pytest.approx(0.7, abs=0.15)
    assert u.std[0] == pytest.approx(np.hypot(0.5, 0.3), rel=0.15)
    assert np.corrcoef(u.noise_free[:, 0], prediction["v"].samples[:, 0])[0, 1] < -0.8
    assert prediction.trusted


def test_point_noise_does_not_depend_on_the_order_of_the_points(lines):
    forward, backward = (lines[1].sample(line_demos(0), {}, at=points)["u"].samples for points in (T, T[::-1]))
    np.testing.assert_allclose(forward, backward[:, ::-1], atol=1e-9)


def test_the_start_of_one_variable_foretells_the_end_of_both(lines):
    begun = lines[1].sample(line_demos(0.7), {"v": (T[:6], -1.234567 * T[:6])}, at=[1.0])
    np.testing.assert_allclose(begun.mean, [0.7 + 1.23, -1.23], atol=0.25)
    # Without the start, the spreads are 1.04 and 1.
    assert (begun.std < [0.5, 0.3]).all()


@pytest.mark.parametrize(("noise", "share_seen"), [(0.1, 1), (0.1, 0.4), (0, 0.4)])
def test_components_and_noise_are_recovered_from_noisy_or_scattered_points(noise, share_seen):
    random, x = np.random.default_rng(0), np.linspace(0, 1, 40)
    modes, sizes = np.linalg.qr(np.vander(x, 3, increasing=True))[0], np.array([5, 1.5, 0.5])
    scatter = noise * (0.5 + x)
    values = 300 + (random.normal(size=(4000, 3)) * sizes) @ modes.T + scatter * random.normal(size=(4000, 40))
    values[random.random(values.shape) > share_seen] = np.nan
    found = Components.of(
        Variable(axes=(Axis(name="x", grid=tuple(x.tolist())),), noisy=noise > 0), torch.from_numpy(values)
    )
    np.testing.assert_allclose(found.sizes[:3], sizes, rtol=0.06)
    # Where noise could hide more components, two small ones are kept in reserve.
    assert found.rank(1) == 3 + 2 * (noise > 0)
    assert (found.sizes[3 : found.rank(1)] < noise / 2).all()
    np.testing.assert_allclose(found.noise, scatter, rtol=0.08, atol=2e-4)
    np.testing.assert_allclose(found.mean, 300, atol=0.04)


@pytest.mark.parametrize(("shape", "smoothed"), [("wave", True), ("ring", True), ("jump", False)])
def test_the_basis_from_noisy_points_holds_the_noise_free_functions(shape, smoothed):
    random, x = np.random.default_rng(0), np.arange(60) / 60
    modes = {
        "wave": [np.sin(3 * x), np.exp(-2 * x), 0.01 * x**4],
        "ring": [np.sin(2 * np.pi * x), np.cos(4 * np.pi * x), 0.003 * np.sin(6 * np.pi * x)],
        "jump": [np.sin(3 * x), x > 0.4, x > 0.7],
    }[shape]
    clean = random.normal(size=(4000, 3)) @ np.array(modes)
    axis = Axis(name="x", grid=tuple(x.tolist()), period=1.0 if shape == "ring" else None)
    noisy = torch.from_numpy(clean + 0.1 * random.normal(size=clean.shape))
    found = Components.of(Variable(axes=(axis,), noisy=True), noisy)
    centred = torch.from_numpy(clean) - found.mean
    missed = (centred - centred @ found.modes @ found.modes.T).square().mean().sqrt()
    assert missed < (3e-4 if smoothed else 5e-3)
