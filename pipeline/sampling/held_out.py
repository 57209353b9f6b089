"""Questions with known answers, from operators that the model did not train on."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from jaxtyping import Float

from genicon_models.errors import InputError
from genicon_models.learning.episodes import Pairs
from genicon_models.prompts import Question, Reading, as_points
from genicon_models.rollouts import Rollout
from genicon_models.spec import ModelSpec, Points
from pipeline.scoring.distance import Posterior
from pipeline.store.mixtures import views_of
from pipeline.store.reading import Store
from pipeline.store.views import Views
from pipeline.tables.prompts import Posed


@dataclass(frozen=True)
class Selection:
    """Held-out operators of one shard, counted among themselves. Small enough to send to a worker."""

    store: int
    shard: int
    start: int
    stop: int

    def __len__(self) -> int:
        return self.stop - self.start


@dataclass
class HeldOut:
    """One prompt for each operator of a split: as many demos as the model trained with, and one question."""

    stores: Sequence[Store]  # several for a mixture: one for each member
    spec: ModelSpec
    task: str
    split: str
    seed: int
    sweep: bool  # whether to ask again with each smaller number of demos, and to compare with the exact posterior
    rollout: Rollout | None = None
    _last_read: dict[tuple[int, int], list[Posed]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.views = [self._views_of(store) for store in self.stores]
        self.grids = {
            name: max((as_points(self.spec, name, views.grids[name]) for views in self.views), key=len)
            for name in self.views[0].variables
        }
        pairs = min(views.distinct_pairs(self.task) for views in self.views)
        self.demos = min(self.spec.architecture.max_demos, pairs - 1)

    def _views_of(self, store: Store) -> Views:
        wanted, found = self.spec.tasks[self.task], store.posed.tasks.get(self.task)
        if not found or (tuple(found.condition), tuple(found.qoi)) != (wanted.condition, wanted.qoi):
            raise InputError(
                f"{store.location} has no task '{self.task}' ({', '.join(wanted.condition)} → "
                f"{', '.join(wanted.qoi)}). Give --data a store of the model's own problem."
            )
        views = views_of(store, [self.task])
        for name, variable in views.variables.items():
            if len(variable.axes) != len(self.spec.variables[name].axes):
                raise InputError(f"{store.location}: its {name} has other coordinates than the model's.")
        return views

    @cached_property
    def posterior(self) -> Posterior | None:
        # It brings in SciPy and the solvers, which answering a table does not need.
        from pipeline.scoring.posteriors import exact_posterior

        return exact_posterior(self.stores[0].posed, self.task) if self.demos else None

    @property
    def lengths(self) -> dict[str, int]:
        return {name: len(self.grids[name]) for name in self.spec.tasks[self.task].qoi}

    def selections(self, operators: int, size: int) -> Iterator[Selection]:
        """The split's first `operators`, in equal shares from the stores, and at most `size` at a time."""
        for index, store in enumerate(self.stores):
            wanted = len(range(index, operators, len(self.stores)))
            for shard in range(store.layout.shards):
                count = min(wanted, len(store.layout.rows_in(shard, self.split)))
                yield from (Selection(index, shard, at, min(at + size, count)) for at in range(0, count, size))
                if not (wanted := wanted - count):
                    break

    def pose(self, selection: Selection) -> list[Posed]:
        if (key := (selection.store, selection.shard)) not in self._last_read:
            self._last_read = {key: self._pose_shard(*key)}
        return self._last_read[key][selection.start : selection.stop]

    def _pose_shard(self, index: int, shard: int) -> list[Posed]:
        store, views = self.stores[index], self.views[index]
        rows, random = store.layout.rows_in(shard, self.split), np.random.default_rng([self.seed, shard])
        arrays, operators = store.read(shard, views.sources), [store.layout.operators_in(shard)[row] for row in rows]
        if self.rollout:
            feeds = self.rollout.feeds_of(self.task)
            taken, later = views.take_rollouts(
                arrays, rows, self.task, self.demos + 1, random, feeds, self.rollout.steps
            )
            return pose_operators(views, self.task, taken, operators, later)
        posed = pose_operators(views, self.task, views.take(arrays, rows, self.task, self.demos + 1, random), operators)
        if member := store.member:
            return [replace(one, prompt=f"{member.name}/{one.prompt}", member=member.name) for one in posed]
        return posed


def pose_operators(
    views: Views,
    task_name: str,
    pairs: Pairs,
    operators: Sequence[int],
    later: Sequence[Mapping[str, Float[np.ndarray, "prompt grid"]]] = (),
) -> list[Posed]:
    """The last pair of each operator is its question, and the others are its demos. `later` are a rollout's answers."""
    task, grids = views.tasks[task_name], views.grids
    count, posed = pairs[task.qoi[0]].shape[1], []
    for row, operator in enumerate(operators):
        *demos, last = (
            {name: _observed(grid, pairs[name][row, pair]) for name, grid in grids.items()} for pair in range(count)
        )
        question = Question(
            {name: last[name] for name in task.condition}, task_name, {name: grids[name] for name in task.qoi}
        )
        truth = {name: pairs[name][row, -1].astype(float) for name in task.qoi}
        truths = [{name: step[name][row].astype(float) for name in task.qoi} for step in later]
        posed.append(Posed(str(operator), str(count), demos, question, truth, truths))
    return posed


def _observed(grid: Points, values: Float[np.ndarray, " point"]) -> Reading:
    gaps = np.isnan(values)
    return Reading(grid[~gaps], values[~gaps].astype(float)) if gaps.any() else Reading(grid, values.astype(float))
