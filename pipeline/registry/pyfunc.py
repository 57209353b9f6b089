"""The MLflow flavour: a prompt table in, its summary out. MLflow stores this file itself, so nothing is pickled."""

from typing import Any

import mlflow.models
import pandas as pd
import pyarrow as pa
from mlflow.pyfunc.model import PythonModel

from genicon_models import load
from genicon_models.predictor import DEFAULT_SAMPLES
from pipeline.tables.cells import Sheet
from pipeline.tables.layouts import Layout
from pipeline.tables.prompts import pose_questions
from pipeline.tables.summary import in_groups, predict, summarise


class PromptTableModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.predictor = load(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        options, spec = params or {}, self.predictor.spec
        samples = self.predictor.sample_count(options.get("samples", DEFAULT_SAMPLES))
        layout = Layout.of(self.predictor, options.get("task") or None, [options.get("columns", "")])
        sheet = layout.standard(layout.naming.applied(Sheet.of_frame(model_input, "the table")))
        seed, noise_free = options.get("seed", 0), options.get("noise_free", False)
        rollout = self.predictor.plan_rollout(steps, samples) if (steps := options.get("rollout", 0)) else None
        return pa.concat_tables(
            summarise(
                spec, group, predict(self.predictor, group, samples, seed, noise_free, rollout=rollout), bool(rollout)
            )
            for group in in_groups(spec, pose_questions(sheet, spec, layout.task), samples * (steps or 1))
        ).to_pandas()


mlflow.models.set_model(PromptTableModel())
