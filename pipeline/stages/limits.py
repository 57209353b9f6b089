"""The limits of a model's trust check, from validation operators."""

from collections.abc import Sequence
from dataclasses import replace

from genicon_models.learning.episodes import Episodes
from genicon_models.model import OperatorModel
from genicon_models.trust import find_limits
from pipeline.store.layout import TEST_SHARE
from pipeline.store.mixtures import views_of
from pipeline.store.reading import Store
from pipeline.store.streaming import ShardStream, member_count

FEWEST_OPERATORS = 20
PROMPTS_PER_OPERATOR, MOST_PROMPTS = 16, 4096
LANES, PROMPTS_PER_LANE = 4, 8


def set_limits(model: OperatorModel, stores: Sequence[Store]) -> None:
    """With too few operators, or a network that takes a pass for each sample, the model keeps the limits it has."""
    operators = int(TEST_SHARE * sum(store.layout.operators for store in stores))
    if operators < FEWEST_OPERATORS or model.spec.architecture.token_per_point:
        return
    views = [views_of(store, list(model.spec.tasks)) for store in stores]
    pairs = min(view.distinct_pairs(task) for view in views for task in view.tasks)
    most = min(model.spec.architecture.max_demos, pairs - 1)
    lanes = max(LANES, member_count(stores)) // member_count(stores) * member_count(stores)
    episodes = Episodes(
        spec=model.spec,
        spreads=model.spreads,
        source=ShardStream(stores, views, lanes=lanes, prompts_per_lane=PROMPTS_PER_LANE, seed=0, split="validation"),
        seed=0,
        prompts_per_lane=PROMPTS_PER_LANE,
        questions=1,
        samples=1,
    )
    most_prompts = MOST_PROMPTS // (2 if model.samples_are_dear else 1)
    steps = min(most_prompts, PROMPTS_PER_OPERATOR * operators) // (lanes * PROMPTS_PER_LANE)
    # Few demos have limits of their own, and so need more than their share of the prompts.
    turns = [replace(episodes, most_demos=min(most, count)) for count in (most, 1, most, 2)]
    batches = (turns[step % len(turns)].at(step, range(lanes)).batch for step in range(steps))
    model.calibration = replace(model.calibration, limits=find_limits(model, batches, operators))
