"""A trained model as the start of a training on other data."""

from collections.abc import Mapping
from hashlib import sha256

import torch

from genicon_models.calibration import Calibration
from genicon_models.codec import jaggedness
from genicon_models.components import Components
from genicon_models.errors import InputError
from genicon_models.folder import WEIGHTS, pack_model
from genicon_models.model import OperatorModel
from pipeline.registry.models import FoundModel
from pipeline.runtime.console import say
from pipeline.stages.inputs import Lesson, Start
from pipeline.store.views import Views

# A share of a variable's spread in the new data.
MOST_OUTSIDE_BASIS = 0.02


def start_from(found: FoundModel, lesson: Lesson) -> Start:
    """Refuses data that the model's variables, grids and tasks do not fit."""
    spec = found.predictor.spec
    mend = f"Import with --like {found.label}, or train without --from."
    if lacking := [task for task in spec.tasks if task not in lesson.tasks]:
        raise InputError(f"--from: {found.label} has the task '{lacking[0]}', and this training does not. {mend}")
    views = Views(lesson.experiment, list(spec.tasks))
    for name, task in spec.tasks.items():
        if (task.condition, task.qoi) != (views.tasks[name].condition, views.tasks[name].qoi):
            mapping = f"{', '.join(task.condition)} → {', '.join(task.qoi)}"
            raise InputError(f"--from: in {found.label}, the task '{name}' is {mapping}. {mend}")
    for name, variable in spec.variables.items():
        if variable.axes != views.variables[name].axes:
            raise InputError(f"--from: {found.label} has {name} on another grid than the data do. {mend}")
        if views.variables[name].noisy and not variable.noisy:
            raise InputError(
                f"--from: {name} has noise at each point, for which {found.label} has no part. Train without --from."
            )
    model = found.predictor.model
    return Start(found.label, sha256(pack_model(model, {})[WEIGHTS]).hexdigest()[:16], model)


def adapted(model: OperatorModel, components: Mapping[str, Components]) -> OperatorModel:
    """It keeps its basis, which its weights depend on, and takes the new data's extremes for usual."""
    model.calibration = Calibration()
    for name, codec in model.codecs.items():
        centred = components[name].sample - codec.mean
        coefficients = codec.project(components[name].sample)
        codec.largest.copy_(torch.maximum(codec.largest, (coefficients @ codec.to_features).abs().max()))
        codec.most_jagged.copy_(torch.maximum(codec.most_jagged, jaggedness(components[name].sample).max()))
        outside = (centred - coefficients @ codec.basis.T).square().mean().sqrt()
        if outside > max(MOST_OUTSIDE_BASIS * centred.std(), codec.noise.max()):
            say(f"The model lacks shapes that make up {outside / centred.std():.0%} of {name}. Try without --from too.")
    return model
