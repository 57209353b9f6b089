"""Whether to believe an answer. Signs of trouble are held against limits from prompts like the training data."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Float
from torch import Tensor

from genicon_models.batch import Batch
from genicon_models.cross_check import cross_check
from genicon_models.model import Context, OperatorModel
from genicon_models.precision import full_precision
from genicon_models.resemblance import excess, oddness, smallness, unlike_training


class Kind(NamedTuple):
    """Of sign. Its limit is `margin` times this `quantile` of what sound prompts show."""

    reason: str
    quantile: float = 0.997
    margin: float = 1.3
    least: float = 2.0
    by_demos: bool = True  # whether it scatters more with few demos, and so has a limit for each number
    usual: float = math.inf  # the limit of a smooth GenICON that has none of its own
    pointless: float = math.inf  # a limit past this is dropped


_MISFIT = partial(Kind, usual=300.0)
# Units differ by large factors. A variable that is ever far smaller than usual passes through zero.
_SMALL = partial(Kind, "{} is far smaller than in the training data", margin=3.0, pointless=150.0)
_BEYOND = partial(Kind, quantile=1.0, margin=1.12, by_demos=False)
KINDS = {
    "above": _BEYOND("{} is above the range of the training data"),
    "below": _BEYOND("{} is below the range of the training data"),
    "small_demos": _SMALL(),
    "small_question": _SMALL(by_demos=False),
    "odd": _BEYOND("the demos' {} has a size or shape that the training data lack", by_demos=True, least=1.0),
    "noisy": Kind("the demos' {} scatters more than in the training data"),
    "unaided": _MISFIT("the demos are unlike the solutions of any equation in the training data"),
    "high": _MISFIT("the demos' answers are too high for their conditions"),
    "low": _MISFIT("the demos' answers are too low for their conditions"),
    "faint": _MISFIT("the demos' answers are far too small for their conditions"),
    "typical": _MISFIT("the model cannot predict the demos from one another"),
    "worst": _MISFIT("a demo disagrees with what the others predict for it"),
    "begun": _MISFIT("the given part of the answer disagrees with what the demos predict", by_demos=False),
}
MANY_DEMOS, FEWEST_VALUES = 3, 100
# Few operators show less of the tails, so limits rise by this number over theirs.
UNSEEN_OPERATORS = 10
# Wrong units set off most signs at once, and the first ones say it best.
MOST_REASONS = 3


def reasons_to_doubt(model: OperatorModel, context: Context) -> list[list[str]]:
    """For each question of each prompt, why not to trust its answer; empty where nothing was found."""
    found, batch = unlike_training(model, context), context.batch
    # The misfit at a shock has too long a tail for any usual limit.
    has_usual = model.spec.architecture.generative and model.spec.architecture.patches == 1
    for key, (kind, name, values) in _signs(model, context).items():
        usual = kind.usual if has_usual else math.inf
        limits = [model.calibration.limits.get(task, {}).get(key, usual) for task in model.spec.tasks]
        reason = kind.reason.format(name)
        found[reason] = found.get(reason, False) | (values > values.new_tensor(limits)[batch.task])
    return [
        ["; ".join(list(compress(found, question))[:MOST_REASONS]) for question in prompt]
        for prompt in torch.stack(list(found.values()), dim=-1).tolist()
    ]


@torch.inference_mode()
@full_precision()
def find_limits(model: OperatorModel, batches: Iterable[Batch], operators: int) -> dict[str, dict[str, float]]:
    """From training batches of so many held-out operators, which have every number of demos, gaps and rounding."""
    seen: dict[tuple[str, str, Kind], list[float]] = defaultdict(list)
    model.eval()
    for batch in batches:
        for key, (kind, _, values) in _signs(model, model.read(_at_coordinates(model, batch))).items():
            for index, task in enumerate(model.spec.tasks):
                seen[task, key, kind] += values[(batch.task[:, :1] == index) & (values > 0)].tolist()
    limits: dict[str, dict[str, float]] = defaultdict(dict)
    for (task, key, kind), found in sorted(seen.items()):
        if len(found) >= FEWEST_VALUES:
            limit = kind.margin * (1 + UNSEEN_OPERATORS / operators) * np.quantile(found, kind.quantile)
            if limit < kind.pointless:
                limits[task][key] = float(f"{max(kind.least, limit):.3g}")
    return dict(limits)


def _signs(model: OperatorModel, context: Context) -> dict[str, tuple[Kind, str, Float[Tensor, "prompt _"]]]:
    """By the key of its limit: each sign's kind, its variable if it has one, and its values."""
    batch, signs = context.batch, {}
    for sign, values in (
        excess(model, batch) | smallness(model, batch) | oddness(model, context) | cross_check(model, context)
    ).items():
        kind, name, *_ = *sign.split(), ""
        signs[sign + f"/{min(batch.demos, MANY_DEMOS)}" * KINDS[kind].by_demos] = KINDS[kind], name, values
    return signs


def _at_coordinates(model: OperatorModel, batch: Batch) -> Batch:
    """Training gives points as indices into the grid."""
    readings = {}
    for name, each in batch.readings.items():
        points = torch.tensor(model.spec.variables[name].grid)[each.points].expand(len(each.seen), -1, -1)
        readings[name] = replace(each, values=each.values.double(), points=points)
    return replace(batch, readings=readings)
