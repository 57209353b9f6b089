"""From a description to a model."""

from collections.abc import Mapping

import torch

from genicon_models.components import Components
from genicon_models.model import OperatorModel
from genicon_models.networks.compact import CompactModel
from genicon_models.networks.experts import ExpertsModel, components_by_expert
from genicon_models.networks.least_squares import LeastSquaresModel
from genicon_models.networks.point_transformers import PointModel
from genicon_models.networks.ring import RingModel
from genicon_models.spec import Architecture, ModelSpec, Task, Variable

NETWORKS: dict[str, type[OperatorModel]] = {
    "compact": CompactModel,
    "least_squares": LeastSquaresModel,
    "ring": RingModel,
    "decoder": PointModel,
    "encoder_decoder": PointModel,
}


def build_model(spec: ModelSpec) -> OperatorModel:
    return ExpertsModel(spec) if spec.expert_ranks else NETWORKS[spec.architecture.network](spec)


def untrained_model(
    variables: dict[str, Variable],
    tasks: dict[str, Task],
    architecture: Architecture,
    components: Mapping[str, Components],
    seed: int,
) -> OperatorModel:
    ranks = {name: components[name].rank(architecture.patches) for name in variables}
    experts = components_by_expert(components, architecture.kinds) if architecture.kinds else []
    expert_ranks = tuple({name: own[name].rank(1) for name in variables} for own in experts)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        model = build_model(
            ModelSpec(
                variables=variables, tasks=tasks, architecture=architecture, ranks=ranks, expert_ranks=expert_ranks
            )
        )
    model.fit(components)
    return model
