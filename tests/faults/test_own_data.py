"""The whole way from a table of trials to a served model. It is here for its length."""

from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import xarray

from genicon_models import load
from pipeline.config.loading import load_experiment
from pipeline.registry.client import open_client
from pipeline.runtime.home import Home
from pipeline.stages.simulation import simulate
from tests.watching import User


def test_import_fine_tune_and_calibrate_and_all_three_interfaces_agree(tmp_path):
    user, sizes = User(tmp_path), {"simulate.operators": 420, "simulate.pairs": 6, "simulate.seed": 3}
    simulated = simulate(load_experiment("pharmacokinetics", sizes), str(tmp_path / "simulated"), workers=1)
    table = xarray.open_zarr(simulated.location)[["dose", "conc"]].to_dataframe().dropna().reset_index()
    table.rename(columns={"operator": "Drug", "t": "Hours"}).to_csv(user.work / "trials.csv", index=False)
    user.run("genicon import trials.csv --like pretrained:pharmacokinetics --columns Drug=prompt,Hours=t")
    tuned = user.run("genicon train --from pretrained:pharmacokinetics --steps 5 --workers 1 --set train.batch=8")
    assert "pairs for only 5 demos" in tuned.err
    model = load(user.run("genicon calibrate").out.strip())
    assert model.card["started_from"] == "pretrained:pharmacokinetics"
    assert model.card["validation"]["forward"]["conc"]["coverage_90"] > 0.9
    assert len(model.model.calibration.widening["forward"]["conc"]) == 6

    t, curves = [0.5, 2, 12], {"Ann": [5.1, 8.2, 3.3], "Bo": [4.4, 9.0, 4.6], "Cy": [np.nan] * 3}
    sheet = pd.DataFrame({"Hours": t, "dose": 4, **curves})
    sheet.to_excel(user.work / "sheet.xlsx", index=False)
    out = user.run("genicon batch-sample --model trials --prompts sheet.xlsx --columns Hours=t --noise-free").out
    summary = pd.read_parquet(Path(out.strip()).with_name("summary.parquet"))
    open_client(Home(str(user.work / "genicon_home")))
    served = mlflow.pyfunc.load_model("models:/trials@champion")
    pd.testing.assert_frame_equal(served.predict(sheet, {"columns": "Hours=t", "noise_free": True}), summary, atol=1e-5)
    demos = [{"dose": 4, "conc": (t, curves[name])} for name in ("Ann", "Bo")]
    direct = model.sample(demos, {"dose": 4}, t, noise_free=True)
    np.testing.assert_allclose([direct.mean, direct.curve_band()[1]], summary[["mean", "curve_high"]].T, rtol=1e-5)
