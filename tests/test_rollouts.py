import json

import numpy as np
import pandas as pd
import pytest
import torch
import xarray

from genicon_models import InputError, load
from genicon_models.collation import batches, collate
from genicon_models.predictor import Predictor
from genicon_models.rollouts import next_step
from pipeline.batch_sample import COMMAND
from pipeline.config.loading import load_experiment
from pipeline.stages.simulation import simulate
from pipeline.store.views import Views
from tests.helpers import stored_pairs, train_here

X = np.arange(100) / 100


def wave(phase, time=0.0):
    return X, np.sin(2 * np.pi * (X - 0.7 * time) + phase)


DEMOS = [{"u": wave(phase), "u_next": wave(phase, 0.1)} for phase in range(3)]


@pytest.fixture(scope="module")
def any_flux():
    return load("pretrained:conservation_any_flux")


@pytest.fixture(scope="module")
def smooth_store(tmp_path_factory):
    """With a condition that stays, beside the one that moves."""
    changes = {
        "equation": {"kind": "closed_form", "solutions": {"u": "size*sin(2*pi*(x - c*t) + phase)"}},
        "pair": {"size": "uniform(1, 2)", "phase": "uniform(0, 6)"},
        "tasks": {"forward": {"condition": ["size", "u"], "qoi": ["u_next"]}},
        "train": {},
        "simulate": {"operators": 40, "pairs": 6},
    }
    return simulate(load_experiment("conservation_laws", changes), str(tmp_path_factory.mktemp("waves") / "s"), 1)


@pytest.mark.parametrize(
    ("store", "network"),
    [
        ("shock_store", "compact"),
        ("shock_store", "ring"),
        ("smooth_store", "compact"),
        ("smooth_store", "least_squares"),
    ],
)
def test_a_later_step_is_what_asking_anew_gives_and_reads_no_demo(request, store, network, monkeypatch):
    store = request.getfixturevalue(store)
    predictor = train_here(store, network=network, steps=3, batch=2, width=32, depth=2)
    model, (*demos, first, second) = predictor.model, stored_pairs(store, "forward", 5)

    def context(pair):
        prompt = predictor._prompt(
            demos, {name: pair[name] for name in model.spec.tasks["forward"].condition}, None, None
        )
        return model.read(collate(model.spec, model.spreads, next(batches(model.spec, [prompt], 1))))

    noise, started = torch.randn(1, 1, 1, model.spec.noise_width), context(first)
    anew = model.generate(context(first | {"u": second["u"]}), noise)["u_next"]
    monkeypatch.setattr(model, "_read_demos", None, raising=False)
    (step,) = next_step(model, started, {"u_next": "u"}, {"u_next": second["u"][1][None, None, None]}, noise)
    carried = model.generate(*step)["u_next"]
    assert step[0].encodings["u"].features.shape[1] == 1
    torch.testing.assert_close(carried.baseline + carried.change, anew.baseline + anew.change, atol=1e-4, rtol=0)


def test_a_wave_is_carried_round_the_ring_with_its_mass(any_flux):
    steps = any_flux.rollout(DEMOS, {"u": wave(0.5)}, 10, samples=16)
    np.testing.assert_array_equal(steps[0].samples, any_flux.sample(DEMOS, {"u": wave(0.5)}, samples=16).samples)
    for number, step in enumerate(steps, start=1):
        assert np.abs(step.mean - wave(0.5, number / 10)[1]).mean() < 0.01 * number
        np.testing.assert_allclose(step.samples.mean(axis=1), 0, atol=1e-5)


def test_a_sample_keeps_its_operator_so_that_doubt_in_a_speed_grows_linearly(any_flux):
    ripple = X, 0.5 + 0.02 * np.sin(2 * np.pi * X)
    steps = any_flux.rollout([], {"u": ripple}, 4, samples=64)
    phases = [np.angle(np.fft.rfft(step.samples)[:, 1]) for step in steps]
    moves = np.diff(np.unwrap(phases, axis=0), axis=0)
    assert np.corrcoef(moves[0], moves[2])[0, 1] > 0.6  # 0 if each step drew an operator anew


def test_observables_of_a_later_step_see_its_own_condition(any_flux):
    first, second = any_flux.rollout(DEMOS, {"u": wave(0.5)}, 2, samples=8)
    assert second.observe("at(u_next - u, x=0.3)").mean == pytest.approx(second.mean[30] - first.mean[30])


@pytest.mark.parametrize(
    ("name", "steps", "samples", "message"),
    [
        ("poisson_noisy", 2, 8, "not another frame of its condition"),
        ("conservation_any_flux", 0, 8, "1 to 1,000 steps"),
        ("conservation_any_flux", 1000, 100_000, "Ask for fewer"),
    ],
)
def test_what_cannot_be_rolled_out_is_refused(name, steps, samples, message):
    with pytest.raises(InputError, match=message):
        load(f"pretrained:{name}").plan_rollout(steps, samples)


def test_a_condition_that_would_be_left_behind_is_refused(smooth_store):
    config = smooth_store.experiment.settings()
    model = train_here(smooth_store, steps=1, batch=2, width=32, depth=1).model
    assert Predictor(model, {"config": config}).plan_rollout(2, 8).feeds == {"forward": {"u_next": "u"}}
    config["views"]["size"] = {"of": "forcing", "frame": {"t": 0}}
    with pytest.raises(InputError, match="cannot be rolled out"):
        Predictor(model, {"config": config}).plan_rollout(2, 8)


def numbered_frames(conf, task, steps, **changes):
    """Each state is the number of its frame."""
    views = Views(experiment := load_experiment(conf, changes), [task])
    shape = (50, experiment.simulate.pairs, experiment.grid["t"].points, 100)
    shard = {"u": np.broadcast_to(np.arange(shape[2], dtype=np.float32)[:, None], shape)}
    (condition,), (qoi,) = views.tasks[task].condition, views.tasks[task].qoi
    pairs, later = views.take_rollouts(shard, np.arange(50), task, 6, np.random.default_rng(0), {qoi: condition}, steps)
    return pairs[condition][..., 0], np.stack([pairs[qoi][:, -1, 0], *(step[qoi][:, 0] for step in later)], axis=1)


def test_the_test_fluxes_are_posed_by_the_published_protocol():
    conditions, answers = numbered_frames("flux_tanh", "forward", 10)
    assert (conditions == np.arange(6)).all()
    assert (answers == np.arange(6, 16)).all()


@pytest.mark.parametrize(("task", "frames"), [("forward", [1, 2, 3, 4, 5]), ("reverse", [4, 3, 2, 1, 0])])
def test_steps_past_the_stores_end_have_no_truth(task, frames):
    _, answers = numbered_frames("conservation_laws", task, 7)
    np.testing.assert_array_equal(answers, np.tile([*frames, np.nan, np.nan], (50, 1)))


def test_the_command_scores_and_draws_each_step(tmp_path, shock_store):
    arguments = f"--model pretrained:conservation_laws --data {shock_store.location} --rollout 6 --samples 16"
    assert COMMAND.main([*arguments.split(), "--out", str(tmp_path)]) == 0
    summary, samples = pd.read_parquet(tmp_path / "summary.parquet"), xarray.open_zarr(tmp_path / "samples.zarr")
    assert samples["u_next"].dims == ("question", "sample", "step", "point")
    assert samples["step"].values.tolist() == summary["step"].unique().tolist() == [1, 2, 3, 4, 5, 6]
    np.testing.assert_allclose(samples["u_next"].mean("sample").values.ravel(), summary["mean"], atol=1e-5)
    stored = xarray.open_zarr(shock_store.location)["u"].values[int(summary["prompt"][0]), :, 1:].reshape(-1, 500)
    assert (stored == summary["truth"][:500].to_numpy()).all(axis=1).any()

    metrics = json.loads((tmp_path / "metrics.json").read_text())
    errors = (summary["mean"] - summary["truth"]).abs().groupby(summary["step"]).mean()
    assert [row["mean_absolute_error"] for row in metrics["by_step"]["u_next"].values()] == pytest.approx(errors[:5])
    assert metrics["shocks"]["u_next"]["total_variation_ratio"] == pytest.approx(1, abs=0.1)
    assert pd.read_csv(tmp_path / "observables.csv")["step"].max() == 6
    assert "The rollout in space and time" in (tmp_path / "report.html").read_text()


def test_a_table_gives_what_python_gives(tmp_path, any_flux):
    pairs = [*DEMOS, {"u": wave(0.5)}]
    rows = [
        {"pair": index, "x": X} | {name: seen[1] for name, seen in pair.items()} for index, pair in enumerate(pairs)
    ]
    pd.concat(map(pd.DataFrame, rows)).to_parquet(tmp_path / "waves.parquet")
    arguments = f"--model pretrained:conservation_any_flux --prompts {tmp_path}/waves.parquet --rollout 3 --samples 8"
    assert COMMAND.main([*arguments.split(), "--at", "x=0:0.5:0.25", "--out", str(tmp_path / "out")]) == 0
    direct = any_flux.rollout(DEMOS, pairs[-1], 3, at=[0, 0.25, 0.5], samples=8)
    written = xarray.open_zarr(tmp_path / "out" / "samples.zarr")["u_next"].values[0]
    np.testing.assert_allclose(written, np.stack([step.samples for step in direct], axis=1), atol=1e-5)


def test_pairs_that_are_stored_apart_have_no_later_truth():
    apart = {"views.u_next": {"of": "u", "frame": {"t": 0}}}
    assert np.isnan(numbered_frames("conservation_laws", "forward", 3, **apart)[1][:, 1:]).all()


def test_a_single_trajectory_still_gives_five_demos_under_either():
    conditions, _ = numbered_frames("conservation_any_flux", "forward", 10, **{"simulate.pairs": 1})
    assert (conditions == np.arange(6)).all()
