"""Recalibration and fine-tuning."""

import pytest

from benchmarks.fine_tuning import trained
from genicon_models import InputError, load
from pipeline.config.experiment import Training
from pipeline.config.loading import load_experiment
from pipeline.registry.models import FoundModel
from pipeline.sampling.findings import score
from pipeline.sampling.held_out import HeldOut
from pipeline.stages.fine_tuning import start_from
from pipeline.stages.inputs import Lesson
from pipeline.stages.recalibration import find_widening
from pipeline.stages.simulation import simulate
from pipeline.tables.summary import predict
from tests.helpers import process_group

SHIPPED = "pretrained:poisson_noisy"


def other_poisson(folder, operators, **changes):
    settings = {"simulate.operators": operators, "simulate.pairs": 6, **changes}
    return simulate(load_experiment("poisson_noisy", settings), str(folder / f"{operators}.zarr"), workers=1)


def figures_on(model, store):
    held_out = HeldOut([store], model.spec, "forward", "test", 0, sweep=False)
    posed = [one for some in held_out.selections(300, 300) for one in held_out.pose(some)]
    first, *rest = (score(*each)["u"] for each in zip(posed, predict(model, posed, 128, 0, check=False), strict=True))
    return sum(rest, first).figures()


def test_recalibration_mends_bands_on_noisier_data_and_keeps_the_mean(tmp_path):
    model, store = load(SHIPPED), other_poisson(tmp_path, 4000, **{"constants.sigma": 0.2})
    before = figures_on(model, store)
    model.model.calibration.widening["forward"] = find_widening(model, [store], "forward", 200)
    after = figures_on(model, store)
    assert before["coverage_90"] < 0.75
    assert after["coverage_90"] == pytest.approx(0.9, abs=0.05)
    assert after["rmse"] == pytest.approx(before["rmse"])
    assert model.model.calibration.widening["forward"]["u"][-1] == pytest.approx(2, abs=0.3)


def test_fine_tuning_on_few_operators_beats_training_from_nothing(tmp_path):
    change = {"equation.residual": "-u_xx - 3*k"}
    few, held_out = (other_poisson(tmp_path, operators, **change) for operators in (34, 2000))
    settings = Training(network="least_squares", steps=300, batch=32)
    with process_group(tmp_path):
        tuned, fresh = (trained(few, settings, start)[0] for start in (load(SHIPPED), None))
    errors = [figures_on(model, held_out)["crps"] for model in (tuned, fresh, load(SHIPPED))]
    assert errors[0] < min(errors[1:])


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"grid.x.points": 51}, "on another grid"),
        ({"tasks.forward": {"condition": ["u"], "qoi": ["k"]}}, "is k → u"),
        ({"observe.u": {"noise_per_point": 0.1}}, "has noise at each point"),
    ],
)
def test_data_that_do_not_fit_the_model_are_refused(changes, message):
    with pytest.raises(InputError, match=message):
        start_from(
            FoundModel(SHIPPED, load(SHIPPED)),
            Lesson("new", load_experiment("poisson_noisy", changes), [], ["forward"]),
        )
