"""Questions with known answers, from operators that the model did not train on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from jaxtyping import Float

from genicon_models.episodes import Pairs
from genicon_models.errors import InputError
from genicon_models.prompts import Question, Reading, as_points
from genicon_models.spec import ModelSpec, Points
from pipeline.scoring.distance import Posterior
from pipeline.store.reading import Store
from pipeline.store.views import Views
from pipeline.tables.prompts import Posed


@dataclass(frozen=True)
class Selection:
    """Held-out operators of one shard, counted among themselves. Small enough to send to a worker."""

    shard: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


@dataclass
class HeldOut:
    """One prompt for each operator of a split: as many demos as the model trained with, and one question."""

    store: Store
    spec: ModelSpec
    task: str
    split: str
    seed: int
    sweep: bool  # whether to ask again with each smaller number of demos, and to compare with the exact posterior
    _last_read: dict[int, list[Posed]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        wanted, found = self.spec.tasks[self.task], self.store.experiment.tasks.get(self.task)
        if not found or (tuple(found.condition), tuple(found.qoi)) != (wanted.condition, wanted.qoi):
            raise InputError(
                f"{self.store.location} has no task '{self.task}' ({', '.join(wanted.condition)} → "
                f"{', '.join(wanted.qoi)}). Give --data a store of the model's own problem."
            )
        self.views = Views(self.store.experiment, [self.task])
        for name, variable in self.views.variables.items():
            if len(variable.axes) != len(self.spec.variables[name].axes):
                raise InputError(f"{self.store.location}: its {name} has other coordinates than the model's.")
        self.grids = {
            name: as_points(self.spec, name, variable.grid) for name, variable in self.views.variables.items()
        }
        self.demos = min(self.spec.architecture.max_demos, self.views.distinct_pairs(self.task) - 1)

    @cached_property
    def posterior(self) -> Posterior | None:
        # It brings in SciPy and the solvers, which answering a table does not need.
        from pipeline.scoring.posteriors import exact_posterior

        return exact_posterior(self.store.experiment, self.task) if self.demos else None

    @property
    def lengths(self) -> dict[str, int]:
        return {name: len(self.grids[name]) for name in self.spec.tasks[self.task].qoi}

    def selections(self, operators: int, size: int) -> Iterator[Selection]:
        """The split's first `operators`, at most `size` at a time."""
        for shard in range(self.store.layout.shards):
            count = min(operators, len(self.store.layout.rows_in(shard, self.split)))
            yield from (Selection(shard, start, min(start + size, count)) for start in range(0, count, size))
            if not (operators := operators - count):
                return

    def pose(self, selection: Selection) -> list[Posed]:
        if selection.shard not in self._last_read:
            self._last_read = {selection.shard: self._pose_shard(selection.shard)}
        return self._last_read[selection.shard][selection.start : selection.stop]

    def _pose_shard(self, shard: int) -> list[Posed]:
        layout = self.store.layout
        rows, random = layout.rows_in(shard, self.split), np.random.default_rng([self.seed, shard])
        taken = self.views.take(self.store.read(shard, self.views.sources), rows, self.task, self.demos + 1, random)
        return pose_operators(self.views, self.task, taken, [layout.operators_in(shard)[row] for row in rows])


def pose_operators(views: Views, task_name: str, pairs: Pairs, operators: Sequence[int]) -> list[Posed]:
    """The last pair of each operator is its question, and the others are its demos."""
    task, grids = views.tasks[task_name], {name: variable.grid for name, variable in views.variables.items()}
    count, posed = pairs[task.qoi[0]].shape[1], []
    for row, operator in enumerate(operators):
        *demos, last = (
            {name: _observed(grid, pairs[name][row, pair]) for name, grid in grids.items()} for pair in range(count)
        )
        question = Question(
            {name: last[name] for name in task.condition}, task_name, {name: grids[name] for name in task.qoi}
        )
        truth = {name: pairs[name][row, -1].astype(float) for name in task.qoi}
        posed.append(Posed(str(operator), str(count), demos, question, truth))
    return posed


def _observed(grid: Points, values: Float[np.ndarray, " point"]) -> Reading:
    gaps = np.isnan(values)
    return Reading(grid[~gaps], values[~gaps].astype(float)) if gaps.any() else Reading(grid, values.astype(float))
