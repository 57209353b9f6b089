"""Tasks as views of the stored variables: which pairs a shard holds, and how to take them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float32, Int

from genicon_models.spec import Axis, Points, Task, Variable
from pipeline.config.experiment import Bounds, Experiment
from pipeline.store.reading import Shard

Pairs = dict[str, Float32[np.ndarray, "prompt pair point"]]
# The usual five demos, and a question.
FEWEST_TRAJECTORIES = 6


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
    def grids(self) -> dict[str, Points]:
        """Where each variable is stored."""
        return {name: variable.grid for name, variable in self.variables.items()}

    def starting_frames(self, task: str) -> int:
        """How many frames a pair of this task may start at; 1 where it takes no frames."""
        frames = [frame for name in self.tasks[task].variables for frame in self.experiment.view(name).frame.items()]
        return min((self.experiment.grid[along].points - offset for along, offset in frames), default=1)

    def distinct_pairs(self, task: str) -> int:
        """The most pairs that one prompt can have without repeating any."""
        frames, stored = self.starting_frames(task), self.experiment.simulate.pairs
        counts = {"several_trajectories": stored, "one_trajectory": frames, "either": min(stored, frames)}
        return counts[self._origin(task)]

    def on_grids(self, stored: Pairs) -> Pairs:
        """From the stored points to the variables' own grids, where those differ."""
        return stored

    def take(
        self, shard: Shard, rows: Int[np.ndarray, " prompt"], task: str, pairs: int, random: np.random.Generator
    ) -> Pairs:
        """For each row of the shard, distinct pairs of its operator. Questions are to be taken from the end."""
        return self._gather(shard, rows, *self._choose(len(rows), task, pairs, self.starting_frames(task), random))

    def take_rollouts(
        self,
        shard: Shard,
        rows: Int[np.ndarray, " prompt"],
        task: str,
        pairs: int,
        random: np.random.Generator,
        feeds: Mapping[str, str],
        steps: int,
    ) -> tuple[Pairs, list[dict[str, Float32[np.ndarray, "prompt grid"]]]]:
        """Pairs from so early that the last can go on for `steps`, and its later answers: NaN past the store's end."""
        qoi, condition = next(iter(feeds.items()))
        lag, frames = self._recipes[qoi][2] - self._recipes[condition][2], self.starting_frames(task)
        fewest = 1 if self._origin(task) == "several_trajectories" else pairs
        early = max(fewest, frames - abs(lag) * (steps - 1))
        chosen, starts = self._choose(len(rows), task, pairs, early, random)
        starts = starts + (frames - early) * (lag < 0)
        ahead = starts[:, -1:] + lag * np.arange(1, steps)
        # With no lag, the store holds its pairs apart and not as trajectories.
        stored = ((ahead >= 0) & (ahead < frames) & (lag != 0))[..., None]
        later = self._gather(shard, rows, chosen[:, -1:].repeat(steps - 1, axis=1), ahead.clip(0, frames - 1))
        answers = {name: np.where(stored, later[name], np.float32(np.nan)) for name in feeds}
        by_step = [{name: values[:, step] for name, values in answers.items()} for step in range(steps - 1)]
        return self._gather(shard, rows, chosen, starts), by_step

    def _choose(
        self, prompts: int, task: str, pairs: int, frames: int, random: np.random.Generator
    ) -> tuple[Int[np.ndarray, "prompt pair"], Int[np.ndarray, "prompt pair"]]:
        """Each pair's trajectory, and its starting frame."""
        stored, origin = self.experiment.simulate.pairs, self._origin(task)
        first = random.integers(stored, size=(prompts, 1))
        # Stored pairs are independent, so a run of them is as good as any other choice.
        several = (first + np.arange(pairs)) % stored
        if origin == "several_trajectories":
            return several, random.integers(frames, size=(prompts, pairs))
        starts = np.sort(random.random((prompts, frames)).argsort()[:, :pairs])
        # In the direction of prediction, or a demo's condition could be a question's answer.
        starts = starts[:, ::-1] if self._looks_back(task) else starts
        if origin == "one_trajectory":
            return first.repeat(starts.shape[1], axis=1), starts
        apart = random.random((prompts, 1)) < 0.5
        return np.where(apart, several, first), np.where(apart, random.integers(frames, size=several.shape), starts)

    def _gather(
        self,
        shard: Shard,
        rows: Int[np.ndarray, " prompt"],
        chosen: Int[np.ndarray, "prompt pair"],
        starts: Int[np.ndarray, "prompt pair"],
    ) -> Pairs:
        taken = {}
        for name, (source, frame_axis, offset, cut) in self._recipes.items():
            if frame_axis is None:
                values = shard[source][rows[:, None], chosen]
            else:
                # Only another task's variable, which this one never shows, can run past the last frame.
                at = np.minimum(starts + offset, shard[source].shape[frame_axis] - 1)
                values = shard[source].swapaxes(2, frame_axis)[rows[:, None], chosen, at]
            taken[name] = values[(..., *cut)].reshape(*chosen.shape, self.variables[name].size)
        return taken

    @cached_property
    def _recipes(self) -> dict[str, tuple[str, int | None, int, list[slice]]]:
        recipes = {}
        for name in self.variables:
            view, points = self.experiment.view(name), self.experiment.points_of(name)
            along, offset = next(iter(view.frame.items()), (None, 0))
            axis = 2 + self.experiment.stored[view.of].coordinates.index(along) if along else None
            recipes[name] = (view.of, axis, offset, [slice(kept[0], kept[-1] + 1) for kept in points.values()])
        return recipes

    def _origin(self, task: str) -> str:
        """Of the demos. With too few trajectories for a prompt, `either` takes them from one."""
        origin = self.experiment.tasks[task].demos_from
        few = self.experiment.simulate.pairs < min(self.starting_frames(task), FEWEST_TRAJECTORIES)
        return "one_trajectory" if origin == "either" and few else origin

    def _looks_back(self, task: str) -> bool:
        condition, qoi = (
            max((self._recipes[name][2] for name in names), default=0)
            for names in (self.tasks[task].condition, self.tasks[task].qoi)
        )
        return qoi < condition

    def _describe(self, name: str) -> Variable:
        axes = []
        for coordinate, kept in self.experiment.points_of(name).items():
            axis = self.experiment.grid[coordinate]
            period = axis.period if len(kept) == axis.points else None
            axes.append(Axis(name=coordinate, grid=tuple(axis.values[kept[0] : kept[-1] + 1]), period=period))
        bounds = self.experiment.setting_of(name, self.experiment.bounds) or Bounds()
        return Variable(
            axes=tuple(axes),
            noisy=bool(axes) and self.experiment.has_point_noise(self.experiment.view(name).of),
            bounds=(bounds.least, bounds.most),
            log_above=self.experiment.setting_of(name, self.experiment.log_above),
        )
