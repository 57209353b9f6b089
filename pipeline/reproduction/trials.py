"""Fresh operators, and the models' answers to them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float32

from genicon_models.prediction import Prediction
from genicon_models.predictor import Predictor
from pipeline.config.experiment import Experiment
from pipeline.config.loading import build_experiment
from pipeline.equations.blocks import block_size, simulate_block
from pipeline.reproduction.pictures import answers_picture
from pipeline.sampling.held_out import pose_operators
from pipeline.scoring.distance import Posterior
from pipeline.scoring.posteriors import exact_posterior
from pipeline.store.views import Views
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import in_groups, predict

DEMOS = 5
DEMO_COUNTS = range(1, DEMOS + 1)
SAMPLES = 1000


@dataclass(frozen=True)
class Setting:
    """The models by name, how many operators to try them on, and the seed of those."""

    models: Mapping[str, Predictor]
    operators: int
    seed: int

    def trial(self, model: str, task: str = "forward", share: float = 1) -> "Trial":
        """On the problem that the model was trained for."""
        experiment = build_experiment(self.models[model].card["config"], {}, model)
        return Trial(experiment, task, max(1, round(share * self.operators)), self.seed, {})

    def example(self, model: str, **operator: float) -> "Trial":
        """One prompt, under the operator of one of the paper's figures."""
        return replace(self.trial(model), operators=1, pinned=operator)

    def answers(self, model: str, posed: Sequence[Posed], samples: int = SAMPLES) -> Iterator[Prediction]:
        for group in in_groups(self.models[model].spec, posed, samples):
            yield from predict(self.models[model], group, samples, self.seed, check=False)

    def picture(self, model: str, example: "Trial", coordinate: str = "x", posed: Posed | None = None) -> bytes:
        posed = posed or example.posed[0]
        return answers_picture(posed, next(self.answers(model, [posed])), example.exact(posed), coordinate)


@dataclass(frozen=True)
class Trial:
    experiment: Experiment
    task: str
    operators: int
    seed: int
    pinned: Mapping[str, float]

    @cached_property
    def arrays(self) -> dict[str, Float32[np.ndarray, "operator ..."]]:
        """The number of pairs keys the random streams, so no seed repeats an operator of a shipped model's store."""
        blocks = range(-(-self.operators // block_size(self._drawn)))
        drawn = [simulate_block(self._drawn, block).arrays for block in blocks]
        return {name: np.concatenate([arrays[name] for arrays in drawn])[: self.operators] for name in drawn[0]}

    @cached_property
    def posed(self) -> list[Posed]:
        """Each operator's last pair is the question."""
        views = Views(self._drawn, [self.task])
        pairs = {name: self.arrays[name].reshape(self.operators, DEMOS + 1, -1) for name in views.variables}
        return pose_operators(views, self.task, pairs, range(self.operators))

    def with_demos(self, count: int) -> list[Posed]:
        return [replace(posed, demos=posed.demos[:count]) for posed in self.posed]

    def exact(self, posed: Posed) -> Prediction:
        posterior = self._posterior
        assert posterior is not None
        return posterior(posed)

    @cached_property
    def _posterior(self) -> Posterior | None:
        return exact_posterior(self.experiment, self.task)

    @cached_property
    def _drawn(self) -> Experiment:
        changes = {f"operator.{name}": value for name, value in self.pinned.items()}
        changes |= {"simulate.pairs": DEMOS + 1, "simulate.seed": self.seed}
        return build_experiment(self.experiment.settings(), changes, self.experiment.name)
