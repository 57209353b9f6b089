"""A trained model, with its bands and its trust check set anew on a store's validation operators."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from genicon_models.calibration import Calibration
from genicon_models.errors import InputError
from genicon_models.predictor import DEFAULT_SAMPLES, Predictor
from pipeline.config.experiment import fingerprint
from pipeline.config.mixtures import members_of
from pipeline.registry.client import open_client
from pipeline.registry.models import FoundModel
from pipeline.registry.registration import Registered, register
from pipeline.registry.tracking import tracked
from pipeline.runtime.console import Progress, counted, now, say
from pipeline.runtime.home import Home
from pipeline.sampling.held_out import HeldOut
from pipeline.scoring.conformal import FEWEST_OPERATORS, least_factor, needed_factors
from pipeline.stages.inputs import Lesson
from pipeline.stages.limits import set_limits
from pipeline.stages.sampling import open_for
from pipeline.stages.validation import validate, validation_identity
from pipeline.store.reading import Store
from pipeline.store.views import Views
from pipeline.tables.summary import group_size, predict


def recalibrate(
    found: FoundModel, data: Sequence[str], operators: int, name: str | None, home: Home, samples: int = DEFAULT_SAMPLES
) -> Registered:
    model, card, stores = found.predictor.model, found.predictor.card, open_for(found, data)
    if stores[0].member and len(stores) < len(members_of(stores[0].posed)):
        raise InputError("One calibration serves all of a mixture's members, so it needs all. Leave --data out.")
    name, client = name or card.get("name", "model"), open_client(home)
    model.calibration = replace(model.calibration, widening={})
    widening = {task: find_widening(found.predictor, stores, task, operators, samples) for task in model.spec.tasks}
    model.calibration = Calibration(model.calibration.limits, widening)
    # The limits are found on training batches, which lie on the model's own grid.
    if all(
        each.axes == model.spec.variables[key].axes
        for key, each in Views(stores[0].posed, list(widening)).variables.items()
    ):
        set_limits(model, stores)
    identity = ", ".join(dict.fromkeys(store.identity for store in stores))
    settings = {"model": found.label, "data": identity, "widening": widening}
    recipe = fingerprint([name, card.get("recipe"), asdict(model.calibration)])
    lesson = Lesson(name, stores[0].posed, stores, list(widening))
    with tracked(client, home, name, recipe, settings) as run:
        validation, score = validate(model, lesson, run, 0, on_gpus=False)
        card = {
            "description": "",
            **card,
            "name": name,
            "recipe": recipe,
            "run": run.id,
            "validation": validation,
            "calibrated": f"{found.label} on the validation operators of the store {identity}, {now()}",
        }
        # It is meant to replace its original, even where honest bands cost it some CRPS.
        held_out = validation_identity(model, lesson, validation)
        registered = register(run, home, model, card, held_out, score, contested=False)
    say(f"Registered as models:/{name}/{registered.version}. It is the champion.")
    return registered


def find_widening(
    predictor: Predictor, stores: Sequence[Store], task: str, operators: int, samples: int = DEFAULT_SAMPLES
) -> dict[str, list[float]]:
    """For each QoI, a factor for each number of demos."""
    held_out = HeldOut(stores, predictor.spec, task, "validation", 0, sweep=False)
    selections = list(held_out.selections(operators, group_size(samples, sum(held_out.lengths.values()))))
    if (count := sum(map(len, selections))) < FEWEST_OPERATORS:
        raise InputError(
            f"Calibration needs {FEWEST_OPERATORS} validation operators, which are one in 20 of a store's, and has "
            f"{count}. Give --data a larger store, or raise --operators."
        )
    needed: dict[tuple[str, int], list[np.ndarray]] = defaultdict(list)
    with Progress("Calibrating", len(selections)) as progress:
        for done, selection in enumerate(selections, start=1):
            for demos in range(held_out.demos + 1):
                group = [replace(posed, demos=posed.demos[:demos]) for posed in held_out.pose(selection)]
                for posed, prediction in zip(group, predict(predictor, group, samples, 0, check=False), strict=True):
                    for name, truth in (posed.truth or {}).items():
                        if len(own := needed_factors(prediction[name], truth, predictor.spec.variables[name])):
                            needed[name, demos].append(own)
            progress.show(done)
    widening = {
        name: [least_factor(needed[name, demos]) for demos in range(held_out.demos + 1)] for name in held_out.lengths
    }
    for name, factors in widening.items():
        if not all(map(math.isfinite, factors)):
            raise InputError(f"No widening makes the bands of {name} hold on these data. Fine-tune with train --from.")
        listed = ", ".join(f"{factor:.2f}" for factor in factors)
        say(f"{task}: by {counted(count, 'operator')}, the bands of {name} with 0, 1, … demos are scaled by {listed}.")
    return widening
