import pandas as pd
import xarray

from genicon_models.folder import write_model
from tests.helpers import train_here


def test_ray_workers_give_the_results_of_one_process(user, tmp_path, poisson_store):
    write_model(tmp_path / "model", train_here(poisson_store, steps=20, batch=8, width=32, depth=1).model, {})
    sample = ["--model", str(tmp_path / "model"), "--data", poisson_store.location, "--samples", "16", "--out"]
    (tmp_path / "eager.py").write_text(f"""
from pipeline import batch_sample, simulate
from pipeline.runtime import spreading

batch_sample.COMMAND.main({[*sample, str(tmp_path / "here")]})
spreading.WORTH_RAY_SECONDS = spreading.WORTH_RUNNING_RAY_SECONDS = 0
simulate.COMMAND.main(["poisson_noisy", "--operators", "4000", "--out", {str(tmp_path / "store")!r}])
batch_sample.COMMAND.main({[*sample, str(tmp_path / "spread")]})
""")
    assert user.run(f"python {tmp_path}/eager.py").err.count("Ray worker") == 2
    xarray.testing.assert_equal(xarray.open_zarr(tmp_path / "store"), xarray.open_zarr(poisson_store.location))
    pd.testing.assert_frame_equal(
        *(pd.read_parquet(tmp_path / name / "summary.parquet") for name in ("here", "spread")), atol=1e-5
    )
