"""Whether to believe an answer. Signs of trouble are held against limits from prompts like the training data."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float64
from torch import Tensor

from genicon_models.batch import Batch
from genicon_models.cross_check import cross_check
from genicon_models.model import Context, OperatorModel
from genicon_models.resemblance import smallness, unlike_training

REASONS = {
    "unaided": "the demos are unlike the solutions of any equation in the training data",
    "level": "the demos' answers are too high or too low for their conditions",
    "faint": "the demos' answers are far too small for their conditions",
    "typical": "the model cannot predict the demos from one another",
    "worst": "a demo disagrees with what the others predict for it",
    "begun": "the given part of the answer disagrees with what the demos predict",
}
# A limit is a multiple of this quantile. Units differ by large factors, so smallness can have the wider margin.
QUANTILE, MARGIN, SMALLNESS_MARGIN, LEAST_LIMIT = 0.997, 1.5, 3, 2.0
# A variable that is ever this much smaller than usual passes through zero, and its size says nothing.
TELLING_SMALLNESS = 150
# Signs scatter more with fewer demos, so each number has its own limits, up to this one.
MANY_DEMOS = 3
FEWEST_VALUES = 100
# For a GenICON that has no limits of its own.
USUAL_LIMITS = dict.fromkeys(REASONS, 300.0)


def reasons_to_doubt(model: OperatorModel, context: Context) -> list[list[str]]:
    """For each question of each prompt, why not to trust its answer; empty where nothing was found."""
    found, batch = unlike_training(model, context), context.batch
    usual = USUAL_LIMITS if model.spec.architecture.generative else {}
    for sign, values in _signs(model, context).items():
        limits = [
            model.calibration.limits.get(task, {}).get(_key(sign, batch), usual.get(sign, torch.inf))
            for task in model.spec.tasks
        ]
        reason = REASONS.get(sign) or f"{sign.split()[-1]} is far smaller than in the training data"
        found[reason] = found.get(reason, False) | (values > values.new_tensor(limits)[batch.task])
    if REASONS["typical"] in found:
        found[REASONS["worst"]] &= ~found[REASONS["typical"]]
    return [
        ["; ".join(reason for reason, raised in zip(found, question, strict=True) if raised) for question in prompt]
        for prompt in torch.stack(list(found.values()), dim=-1).tolist()
    ]


@torch.inference_mode()
def find_limits(model: OperatorModel, batches: Iterable[Batch]) -> dict[str, dict[str, float]]:
    """From training batches of held-out operators, which have every number of demos, and gaps and rounding."""
    seen: dict[tuple[str, str, str], list[float]] = defaultdict(list)
    for batch in batches:
        for sign, values in _signs(model, model.read(_at_coordinates(model, batch))).items():
            for index, task in enumerate(model.spec.tasks):
                seen[task, sign, _key(sign, batch)] += values[(batch.task[:, :1] == index) & (values > 0)].tolist()
    limits: dict[str, dict[str, float]] = defaultdict(dict)
    for (task, sign, key), found in sorted(seen.items()):
        if len(found) >= FEWEST_VALUES:
            limit = max(LEAST_LIMIT, (MARGIN if sign in REASONS else SMALLNESS_MARGIN) * np.quantile(found, QUANTILE))
            if sign in REASONS or limit < TELLING_SMALLNESS:
                limits[task][key] = float(f"{limit:.3g}")
    return dict(limits)


def _signs(model: OperatorModel, context: Context) -> dict[str, Float64[Tensor, "prompt _"]]:
    return smallness(model, context.batch) | cross_check(model, context)


def _key(sign: str, batch: Batch) -> str:
    return sign if sign.startswith(("begun", "small question")) else f"{sign}/{min(batch.demos, MANY_DEMOS)}"


def _at_coordinates(model: OperatorModel, batch: Batch) -> Batch:
    """Training gives points as indices into the grid."""
    readings = {}
    for name, each in batch.readings.items():
        points = torch.tensor(model.spec.variables[name].grid)[each.points].expand(len(each.seen), -1, -1)
        readings[name] = replace(each, values=each.values.double(), points=points)
    return replace(batch, readings=readings)
