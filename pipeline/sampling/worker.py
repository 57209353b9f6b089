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
from genicon_models.prompts import point_keys
from genicon_models.rollouts import Rollout
from genicon_models.spec import ModelSpec, Points
from pipeline.sampling.findings import OBSERVABLES, Findings
from pipeline.sampling.held_out import HeldOut, Selection
from pipeline.scoring.observables import tabulate
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import predict, summarise

# Held-out questions that are asked again with each smaller number of demos, and with how many samples.
SWEPT_QUESTIONS = 250
SWEPT_SAMPLES = 64

Group = Sequence[Posed] | Selection


@dataclass(frozen=True, kw_only=True)
class Sampling:
    samples: int
    seed: int
    noise_free: bool = False
    observables: Sequence[str] = ()
    rollout: Rollout | None = None

    @property
    def steps(self) -> int:
        return self.rollout.steps if self.rollout else 1


@dataclass(frozen=True, kw_only=True)
class Request(Sampling):
    """The same for every group of a job."""

    model: Mapping[str, bytes]
    kept_samples: int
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
    if request.held_out:
        # Now, or its seconds would make the first group look slow enough to need Ray.
        import scoringrules  # noqa: F401
    device = "cuda" if request.use_gpus and torch.cuda.is_available() else "cpu"
    return partial(_answer, request, Predictor(model.to(device), card))


def _answer(request: Request, predictor: Predictor, group: Group) -> Answers:
    if isinstance(group, Selection):
        assert request.held_out is not None
        group = request.held_out.pose(group)
    # Validation reports no doubts, and so need not look for any.
    check = not request.held_out or request.held_out.sweep
    predictions = predict(predictor, group, request.samples, request.seed, request.noise_free, check, request.rollout)
    findings = Findings()
    for posed, prediction in zip(group, predictions, strict=True):
        findings.add(posed, prediction)
        if request.held_out and predictor.spec.architecture.patches > 1:
            findings.add_shocks(posed, prediction)
    if request.held_out and request.held_out.sweep:
        some = slice(None, None, max(1, request.questions // (SWEPT_QUESTIONS * len(request.held_out.stores))))
        swept = group[some]
        if posterior := request.held_out.posterior:
            for posed, prediction in zip(swept, predictions[some], strict=True):
                findings.add_exact(prediction, posterior(posed))
        for demos in range(request.held_out.demos + 1):
            fewer = [replace(posed, demos=posed.demos[:demos]) for posed in swept]
            answered = predict(predictor, fewer, SWEPT_SAMPLES, request.seed, check=False)
            for posed, prediction in zip(fewer, answered, strict=True):
                findings.add_with_fewer_demos(posed, prediction)
    spec = predictor.spec
    observables = tabulate(spec, request.observables, group, predictions, bool(request.rollout))
    findings.observables = observables[:OBSERVABLES].to_pylist()
    return Answers(
        summarise(spec, group, predictions, bool(request.rollout)),
        observables,
        _sample_arrays(request, spec, group, predictions),
        findings,
    )


def point_columns(spec: ModelSpec, at: Mapping[str, Points]) -> dict[str, list[int]]:
    """Where each variable's points lie along `point`. Variables on the same coordinates share positions."""
    known: dict[tuple[str, ...], dict[object, int]] = {}
    # With one coordinate each, the variables of unlike coordinates can use the same columns.
    separate = all(len(spec.variables[name].axes) < 2 for name in at)
    columns = {}
    for name, points in at.items():
        coordinates = spec.variables[name].coordinates
        numbering = known.setdefault(coordinates if separate else (), {})
        columns[name] = [numbering.setdefault((coordinates, point), len(numbering)) for point in point_keys(points)]
    return columns


def most_columns(spec: ModelSpec, at: Mapping[str, Points]) -> int:
    return 1 + max(map(max, point_columns(spec, at).values()))


def _sample_arrays(
    request: Request, spec: ModelSpec, group: Sequence[Posed], predictions: Sequence[Prediction]
) -> dict[str, Float[np.ndarray, "question ..."]]:
    shape = (len(group), request.kept_samples, request.steps, request.most_points)
    arrays = {name: np.full(shape, np.nan, np.float32) for name in request.predicted}
    coordinates = {name: np.full((len(group), request.most_points), np.nan) for name in spec.coordinates}
    for row, prediction in enumerate(predictions):
        for name, columns in point_columns(spec, prediction.at).items():
            for step, answer in enumerate(prediction.steps):
                arrays[name][row, :, step][:, columns] = answer[name].samples[: request.kept_samples]
            for coordinate, positions in zip(spec.variables[name].coordinates, prediction.at[name].T, strict=True):
                coordinates[coordinate][row, columns] = positions
    if not request.rollout:
        arrays = {name: values[:, :, 0] for name, values in arrays.items()}
    labels = {"prompt": [posed.prompt for posed in group], "pair": [posed.pair for posed in group]}
    return arrays | coordinates | {name: np.array(values, np.dtypes.StringDType()) for name, values in labels.items()}
