"""The MLflow flavour: a prompt table in, its summary out. MLflow stores this file itself, so nothing is pickled."""

from typing import Any

import mlflow.models
import pandas as pd
import pyarrow as pa
from mlflow.pyfunc.model import PythonModel

from genicon_models import load
from genicon_models.predictor import DEFAULT_SAMPLES
from pipeline.tables.cells import Sheet
from pipeline.tables.prompts import pose_questions
from pipeline.tables.summary import in_groups, predict, summarise


class PromptTableModel(PythonModel):
    def load_context(self, context: Any) -> None:
        self.predictor = load(context.artifacts["model"])

    def predict(self, context: Any, model_input: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        options, spec = params or {}, self.predictor.spec
        samples = self.predictor.sample_count(options.get("samples", DEFAULT_SAMPLES))
        posed = pose_questions(Sheet.of_frame(model_input, "the table"), spec, options.get("task") or None)
        return pa.concat_tables(
            summarise(spec, group, predict(self.predictor, group, samples, options.get("seed", 0)))
            for group in in_groups(posed, samples)
        ).to_pandas()


mlflow.models.set_model(PromptTableModel())
