"""What one worker does with one group of questions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import torch
from jaxtyping import Float

from genicon_models.folder import unpack_model
from genicon_models.prediction import Prediction
from genicon_models.predictor import Predictor
from genicon_models.spec import ModelSpec
from pipeline.sampling.findings import OBSERVABLES, Findings
from pipeline.sampling.held_out import HeldOut, Selection
from pipeline.scoring.observables import observe
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import predict, summarise

# Held-out questions that are asked again with each smaller number of demos, and with how many samples.
SWEPT_QUESTIONS = 250
SWEPT_SAMPLES = 64

Group = Sequence[Posed] | Selection


@dataclass(frozen=True, kw_only=True)
class Request:
    """The same for every group of a job."""

    model: Mapping[str, bytes]
    samples: int
    kept_samples: int
    seed: int
    observables: Sequence[str]
    predicted: Sequence[str]
    most_points: int
    questions: int
    held_out: HeldOut | None
    use_gpus: bool


@dataclass(frozen=True)
class Answers:
    summary: pa.Table
    observables: pa.Table
    arrays: dict[str, np.ndarray]
    findings: Findings


def answerer(request: Request) -> Callable[[Group], Answers]:
    """Loads the model, which is done once in each process."""
    model, card = unpack_model(request.model)
    device = "cuda" if request.use_gpus and torch.cuda.is_available() else "cpu"
    return partial(_answer, request, Predictor(model.to(device), card))


def _answer(request: Request, predictor: Predictor, group: Group) -> Answers:
    if isinstance(group, Selection):
        assert request.held_out is not None
        group = request.held_out.pose(group)
    predictions = predict(predictor, group, request.samples, request.seed)
    findings = Findings()
    for posed, prediction in zip(group, predictions, strict=True):
        findings.add(posed, prediction)
    if request.held_out and request.held_out.sweep:
        swept = group[:: max(1, request.questions // SWEPT_QUESTIONS)]
        for demos in range(request.held_out.demos + 1):
            fewer = [replace(posed, demos=posed.demos[:demos]) for posed in swept]
            for posed, prediction in zip(fewer, predict(predictor, fewer, SWEPT_SAMPLES, request.seed), strict=True):
                findings.add_with_fewer_demos(posed, prediction)
    spec = predictor.spec
    observables = observe(spec, request.observables, group, predictions)
    findings.observables = observables[:OBSERVABLES].to_pylist()
    return Answers(
        summarise(spec, group, predictions), observables, _sample_arrays(request, spec, group, predictions), findings
    )


def points_by_coordinate(spec: ModelSpec, at: Mapping[str, np.ndarray]) -> dict[str | None, dict[float, int]]:
    """Where each point of a question lies along `point`. Variables on one coordinate share its positions."""
    positions: dict[str | None, dict[float, int]] = {}
    for name, points in at.items():
        known = positions.setdefault(spec.variables[name].coordinate, {})
        for point in points.tolist():
            known.setdefault(point, len(known))
    return positions


def _sample_arrays(
    request: Request, spec: ModelSpec, group: Sequence[Posed], predictions: Sequence[Prediction]
) -> dict[str, Float[np.ndarray, "question ..."]]:
    shape = (len(group), request.kept_samples, request.most_points)
    arrays = {name: np.full(shape, np.nan, np.float32) for name in request.predicted}
    coordinates = {name: np.full((len(group), request.most_points), np.nan) for name in spec.coordinates}
    for row, prediction in enumerate(predictions):
        positions = points_by_coordinate(spec, prediction.points)
        for name, points in prediction.points.items():
            coordinate = spec.variables[name].coordinate
            columns = [positions[coordinate][point] for point in points.tolist()]
            arrays[name][row][:, columns] = prediction[name].samples[: request.kept_samples]
            if coordinate:
                coordinates[coordinate][row, columns] = points
    labels = {"prompt": [posed.prompt for posed in group], "pair": [posed.pair for posed in group]}
    return arrays | coordinates | {name: np.array(values, np.dtypes.StringDType()) for name, values in labels.items()}
