"""Tasks as views of the stored variables: which pairs a shard holds, and how to take them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float32, Int

from genicon_models.spec import Task, Variable
from pipeline.config.experiment import Experiment
from pipeline.store.reading import Shard


@dataclass(frozen=True)
class Views:
    experiment: Experiment
    task_names: Sequence[str]

    @cached_property
    def tasks(self) -> dict[str, Task]:
        chosen = {name: self.experiment.tasks[name] for name in self.task_names}
        return {
            name: Task(condition=tuple(task.condition), qoi=tuple(task.qoi), same_mean=task.same_mean)
            for name, task in chosen.items()
        }

    @cached_property
    def variables(self) -> dict[str, Variable]:
        return {name: self._describe(name) for task in self.tasks.values() for name in task.variables}

    @cached_property
    def sources(self) -> list[str]:
        """The stored arrays that the tasks need."""
        return sorted({self.experiment.view(name).of for name in self.variables})

    @cached_property
    def starting_frames(self) -> int:
        """How many frames a pair may start at; 1 where no view takes a frame."""
        frames = [frame for name in self.variables for frame in self.experiment.view(name).frame.items()]
        return min((self.experiment.grid[along].points - offset for along, offset in frames), default=1)

    def distinct_pairs(self, task: str) -> int:
        """The most pairs that one prompt can have without repeating any."""
        return self.starting_frames if self._one_trajectory(task) else self.experiment.simulate.pairs

    def take(
        self,
        shard: Shard,
        rows: Int[np.ndarray, " prompt"],
        task: str,
        pairs: int,
        random: np.random.Generator,
    ) -> dict[str, Float32[np.ndarray, "prompt pair grid"]]:
        """For each row of the shard, distinct pairs of its operator."""
        stored = self.experiment.simulate.pairs
        first = random.integers(stored, size=(len(rows), 1))
        if self._one_trajectory(task):
            chosen, starts = first, random.random((len(rows), self.starting_frames)).argsort()[:, :pairs]
        else:
            # Stored pairs are independent, so a run of them is as good as any other choice.
            chosen = (first + np.arange(pairs)) % stored
            starts = random.integers(self.starting_frames, size=chosen.shape)
        taken = {}
        for name, (source, frame_axis, offset, cut) in self._recipes.items():
            if frame_axis is None:
                values = shard[source][rows[:, None], np.broadcast_to(chosen, starts.shape)]
            else:
                values = shard[source].swapaxes(2, frame_axis)[rows[:, None], chosen, starts + offset]
            taken[name] = values.reshape(len(rows), pairs, -1)[..., cut]
        return taken

    @cached_property
    def _recipes(self) -> dict[str, tuple[str, int | None, int, slice]]:
        recipes = {}
        for name in self.variables:
            view, points = self.experiment.view(name), self.experiment.points_of(name)
            along, offset = next(iter(view.frame.items()), (None, 0))
            axis = 2 + self.experiment.stored[view.of].coordinates.index(along) if along else None
            recipes[name] = (view.of, axis, offset, slice(points[0], points[-1] + 1))
        return recipes

    def _one_trajectory(self, task: str) -> bool:
        return self.experiment.tasks[task].demos_from == "one_trajectory"

    def _describe(self, name: str) -> Variable:
        if (coordinate := self.experiment.coordinate_of(name)) is None:
            return Variable(coordinate=None, grid=(0.0,))
        axis, points = self.experiment.grid[coordinate], self.experiment.points_of(name)
        period = axis.end - axis.start if axis.periodic and len(points) == axis.points else None
        return Variable(coordinate=coordinate, grid=tuple(axis.values[points[0] : points[-1] + 1]), period=period)
