"""A family's store, seen as one member of a mixture."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float32, Int

from genicon_models.spec import Points
from pipeline.config.experiment import Task
from pipeline.config.mixtures import Membership
from pipeline.store.reading import Shard, Store
from pipeline.store.views import Pairs, Views


@dataclass(frozen=True)
class MemberViews(Views):
    """`experiment` is the mixture."""

    member: Membership

    @cached_property
    def own(self) -> Views:
        """The same task in the family's names, on its grids."""
        task, fills = self.tasks[self.task_names[0]], self.member.fills
        condition, qoi = ([fills[name] for name in names if name in fills] for names in (task.condition, task.qoi))
        tasks = {self.task_names[0]: Task(condition=condition, qoi=qoi)}
        return Views(
            self.member.family.model_copy(update={"tasks": tasks, "simulate": self.experiment.simulate}),
            self.task_names,
        )

    @cached_property
    def sources(self) -> list[str]:
        return self.own.sources

    @cached_property
    def grids(self) -> dict[str, Points]:
        """The family's own points, stretched onto the mixture's domain."""
        grids = {name: variable.grid for name, variable in self.variables.items()}
        for slot, name in self.member.fills.items():
            for ours, theirs in zip(self.variables[slot].axes, self.own.variables[name].axes, strict=True):
                grids[slot] = np.interp(self.own.variables[name].grid, theirs.domain, ours.domain)
        return grids

    def starting_frames(self, task: str) -> int:
        return self.own.starting_frames(task)

    def take(
        self, shard: Shard, rows: Int[np.ndarray, " prompt"], task: str, pairs: int, random: np.random.Generator
    ) -> Pairs:
        taken, fills = self.own.take(shard, rows, task, pairs, random), self.member.fills
        return {
            name: taken[fills[name]] if name in fills else np.zeros((len(rows), pairs, variable.size), np.float32)
            for name, variable in self.variables.items()
        }

    def on_grids(self, stored: Pairs) -> Pairs:
        return stored | {
            name: (stored[name].reshape(-1, len(matrix)) @ matrix).reshape(*stored[name].shape[:2], -1)
            for name, matrix in self._regridding.items()
        }

    @cached_property
    def _regridding(self) -> dict[str, Float32[np.ndarray, "_ grid"]]:
        from scipy.interpolate import make_interp_spline

        matrices = {}
        for name, variable in self.variables.items():
            if (points := self.grids[name]).shape != variable.grid.shape or not np.allclose(points, variable.grid):
                # Quintic, since an inverse problem differentiates the result.
                spline = make_interp_spline(points[:, 0], np.eye(len(points)), k=min(5, len(points) - 1))
                matrix = spline(variable.grid[:, 0]).T.astype(np.float32)
                # Its far entries would make denormal products, which are slow.
                matrices[name] = np.where(np.abs(matrix) > 1e-12, matrix, np.float32(0))
        return matrices


def views_of(store: Store, tasks: list[str]) -> Views:
    if not store.member:
        return Views(store.experiment, tasks)
    return MemberViews(
        store.member.mixture.model_copy(update={"simulate": store.experiment.simulate}), tasks, store.member
    )
