import json
import re
import sys

import numpy as np
import pandas as pd
import pytest
import xarray

from genicon_models.folder import write_model
from pipeline.batch_sample import COMMAND
from pipeline.sampling import jobs, output
from pipeline.sampling.drafts import drafted
from pipeline.tables import summary as summaries
from tests.helpers import poisson_table, train_here

COLUMNS = ["prompt", "pair", "x", "variable", "mean", "std", "q05", "q25", "q50", "q75", "q95", "trusted", "reason"]


@pytest.fixture
def run(tmp_path):
    def batch_sample(model, *arguments, table=None, status=0):
        write_model(tmp_path / "model", model.model, {})
        if table is not None:
            table.to_csv(tmp_path / "table.csv", index=False)
            arguments += ("--prompts", str(tmp_path / "table.csv"))
        assert COMMAND.main(["--model", str(tmp_path / "model"), "--out", str(tmp_path / "out"), *arguments]) == status
        assert "ray" not in sys.modules, "a small job must not start Ray"
        return tmp_path / "out"

    return batch_sample


def test_held_out_operators_give_every_file(run, poisson_model, poisson_store):
    out = run(poisson_model, "--data", poisson_store.location, "--samples", "64")
    assert {path.name for path in out.iterdir()} == set(output.FILES)
    summary, samples = pd.read_parquet(out / "summary.parquet"), xarray.open_zarr(out / "samples.zarr")
    catalogue = pd.read_parquet(f"{poisson_store.location}/catalogue.parquet")
    assert list(summary) == [*COLUMNS, "truth", "mode", "curve_low", "curve_high"]
    assert samples["prompt"].values.astype(int).tolist() == catalogue.query("split == 'test'")["operator"].tolist()
    assert dict(samples["u"].sizes) == {"question": 200, "sample": 64, "point": 101}
    np.testing.assert_allclose(samples["u"].mean("sample").values.ravel(), summary["mean"], atol=1e-5)
    np.testing.assert_array_equal(samples["x"].values.ravel(), summary["x"])
    np.testing.assert_allclose(pd.read_csv(out / "summary.csv")["q95"], summary["q95"])

    metrics = json.loads((out / "metrics.json").read_text())
    assert metrics["scores"]["u"]["mean_absolute_error"] == pytest.approx(
        (summary["mean"] - summary["truth"]).abs().mean()
    )
    assert metrics["scores"]["u"]["coverage_90"] == pytest.approx(summary.eval("q05 <= truth <= q95").mean(), abs=1e-3)
    assert metrics["by_demos"]["u"]["0"]["crps"] > 2 * metrics["by_demos"]["u"]["5"]["crps"]
    assert metrics["untrusted"] <= 2

    page = (out / "report.html").read_text()
    assert page.index(metrics["verdict"]) < page.index("<img")
    assert re.findall(r'(?:src|href)="(\w+):', page) == ["data"] * 5


def test_a_table_gives_the_python_apis_answer_in_any_grouping(run, poisson_model, poisson_store, monkeypatch):
    table = poisson_table(poisson_store, ["a", "b"], questions=2).drop(index=[50, 108, 109])
    whole = pd.read_parquet(run(poisson_model, "--seed", "3", table=table) / "summary.parquet")
    monkeypatch.setattr(summaries, "MAX_GROUP", 1)
    out = run(poisson_model, "--seed", "3", table=table)
    pd.testing.assert_frame_equal(pd.read_parquet(out / "summary.parquet"), whole, atol=1e-5)

    *demos, _, last = (
        {name: (rows["x"], rows[name]) for name in "ku"} for _, rows in table.query("prompt == 'b'").groupby("pair")
    )
    direct = poisson_model.sample(demos, last, at=last["k"][0], seed=3)
    samples = xarray.open_zarr(out / "samples.zarr")["u"].values
    assert list(whole) == [*COLUMNS, "mode", "curve_low", "curve_high"]
    np.testing.assert_allclose(samples[-1, :, :9], direct.samples, atol=1e-5)
    assert np.isnan(samples[-1, :, 9:]).all()


def test_users_text_stays_text(run, poisson_model, poisson_store):
    names = ["<script>alert(1)</script>", "=1+1", "-3"]
    out = run(poisson_model, table=poisson_table(poisson_store, names))
    assert "<script" not in (out / "report.html").read_text()
    assert pd.read_parquet(out / "summary.parquet")["prompt"].unique().tolist() == names
    for name in ("summary.csv", "observables.csv"):
        assert pd.read_csv(out / name)["prompt"].unique().tolist() == [names[0], "'=1+1", "-3"]


def test_the_wrong_units_lead_the_verdict(run, poisson_model, poisson_store, capsys):
    out = run(poisson_model, table=poisson_table(poisson_store).eval("u = 1000 * u"))
    assert not pd.read_parquet(out / "summary.parquet")["trusted"].any()
    assert "Do not trust this answer" in capsys.readouterr().err


def test_icon_gives_one_sample_and_null_spread(run, poisson_store):
    out = run(
        train_here(poisson_store, model="icon", steps=3, batch=8), "--data", poisson_store.location, "--operators", "5"
    )
    assert pd.read_parquet(out / "summary.parquet")[["std", "q05", "q50"]].isna().all(axis=None)
    assert xarray.open_zarr(out / "samples.zarr")["u"].shape == (5, 1, 101)


@pytest.mark.parametrize(("task", "predicted"), [("forward", {"u", "peak"}), ("extend", {"far"})])
def test_scalars_ranges_and_several_qois_are_reported(run, rig_model, rig_store, task, predicted):
    out = run(rig_model, "--data", rig_store.location, "--task", task, "--samples", "8")
    summary = pd.read_parquet(out / "summary.parquet")
    assert set(summary["variable"]) == set(xarray.open_zarr(out / "samples.zarr")) == predicted
    assert (summary["x"].isna() == (summary["variable"] == "peak")).all()


def test_a_large_job_says_what_it_leaves_out(run, poisson_model, poisson_store, monkeypatch, capsys):
    table = poisson_table(poisson_store)
    run(poisson_model, table=table)
    monkeypatch.setattr(output, "MAX_CSV_ROWS", 5)
    monkeypatch.setattr(jobs, "MAX_SAMPLE_BYTES", 4 * 11 * 7)
    out = run(poisson_model, table=table)
    assert not (out / "summary.csv").exists()
    assert xarray.open_zarr(out / "samples.zarr").sizes["sample"] == 7
    assert re.search("summary.csv is left out.\n.*keeps 7 of the 256", capsys.readouterr().err)


def test_a_users_own_file_is_not_replaced(run, poisson_model, poisson_store, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "summary.csv").write_text("mine")
    out = run(poisson_model, table=poisson_table(poisson_store), status=2)
    assert (out / "summary.csv").read_text() == "mine"


def test_a_job_that_fails_midway_leaves_the_earlier_result(tmp_path):
    (tmp_path / "report.html").write_text("earlier")

    def interrupted():
        with drafted(str(tmp_path), output.FILES) as draft:
            (draft / "summary.csv").write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"report.html": "earlier"}
