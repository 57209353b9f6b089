import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
import xarray

from genicon_models import load
from pipeline.config.experiment import fingerprint
from pipeline.config.loading import load_experiment
from pipeline.stages.inputs import Lesson
from pipeline.stages.simulation import simulate
from pipeline.store.reading import Store
from pipeline.training.checkpoints import Checkpoints
from pipeline.training.loop import Rank
from tests.helpers import ROOT, as_mixture, make_job, process_group

EXAMPLES = [
    *(f"format_1/{name}" for name in ("rig", "ring")),
    *(f"format_2/{name}" for name in ("rig", "ring", "plane")),
    *(f"format_3/{name}" for name in ("equations", "contest", "decoder", "encoder")),
    "format_4/drug",
    "format_5/shocks",
    "format_5/experts",
]


@pytest.fixture(params=EXAMPLES)
def saved(request, tmp_path):
    archive, example = request.param.split("/")
    shutil.unpack_archive(ROOT / "tests" / "saved" / f"{archive}.zip", tmp_path)
    return tmp_path / example


@pytest.fixture
def expected(saved):
    return json.loads((saved / "expected.json").read_text())


def test_a_saved_store_opens_whole_and_keeps_its_identity(saved, expected):
    store = Store.open_complete(str(saved / "store.zarr"))
    assert store.identity == expected["identity"]
    sums = {name: np.nansum(values, dtype=float) for name, values in store.read(0, store.experiment.stored).items()}
    assert sums == pytest.approx(expected["sums"])


def test_a_saved_store_extends_without_changing_what_it_held(saved):
    location = str(saved / "store.zarr")
    before = xarray.open_zarr(location).load()
    simulate(load_experiment(f"{location}/config.yaml", {"simulate.operators": 40}), location, workers=1)
    after = xarray.open_zarr(location)
    assert after.sizes["operator"] == 40
    # Processors differ in the last digits.
    xarray.testing.assert_allclose(after.isel(operator=slice(34)), before, rtol=1e-5, atol=1e-3)


def test_a_saved_model_gives_the_same_answers(saved, expected):
    model = load(saved / "checkpoint")
    for answer in expected["answers"]:
        prediction = model.sample(**answer["asked"], samples=4096)
        # Loose enough for other noise, which is no part of the format.
        tolerance = 0.05 * np.array(answer["std"]) + 1e-5
        np.testing.assert_array_less(np.abs(prediction.mean - answer["mean"]), tolerance)
        np.testing.assert_array_less(np.abs(prediction.std - answer["std"]), tolerance)


@pytest.mark.parametrize(
    ("saved", "recipe", "run"),
    [
        ("format_1/rig", "2352f569c5a6b222", "df64142dde17edc6"),
        ("format_1/ring", "d65ca11ae1434f17", "c1100735b267fcde"),
    ],
    indirect=["saved"],
)
def test_finished_and_unfinished_trainings_are_still_found(saved, recipe, run):
    """By the hashes that the release of that format gave them."""
    store = Store.open_complete(str(saved / "store.zarr"))
    lesson = Lesson.of(store.experiment, [store])
    settings = lesson.run_settings(make_job(store, steps=5).plan.settings())
    settings["data"][0]["location"] = "/stores/saved.zarr"
    assert (lesson.recipe, fingerprint([lesson.name, settings])) == (recipe, run)


def test_a_saved_checkpoint_trains_on(saved, expected):
    store = Store.open_complete(str(saved / "store.zarr"))
    job = make_job(as_mixture(store) if saved.name == "experts" else store, **expected["training"])
    with process_group(saved):
        # Under the name that Ray Train gave it.
        shutil.copytree(saved / "checkpoint", saved / "run" / "checkpoint_2027-01-03_10-00-00.000000")
        (saved / "run" / "checkpoint_manager_snapshot.json").write_text("{}")
        longer = replace(job, plan=replace(job.plan, steps=job.plan.steps + 5))
        rank = Rank(longer, torch.device("cpu"), Checkpoints(str(saved / "run")).latest())
        assert rank.tick.step == job.plan.steps
        loss_before = rank.tick.loss
        rank.train(lambda tick: None, lambda: None)
    assert rank.tick.step == job.plan.steps + 5
    # An adversarial loss is no measure of progress.
    assert job.plan.lipschitz or rank.tick.loss < loss_before + abs(loss_before)
