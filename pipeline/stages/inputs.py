"""Which stores and config a training is about. Checked before anything slow is imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from genicon_models.errors import InputError, suggest
from pipeline.config.experiment import Experiment, check_label, differences, fingerprint
from pipeline.config.loading import build_experiment, load_experiment
from pipeline.runtime.home import Home
from pipeline.store.layout import FEWEST_OPERATORS
from pipeline.store.reading import Store


@dataclass(frozen=True)
class Lesson:
    """What is to be learned, from which data, under which name."""

    name: str
    experiment: Experiment
    stores: Sequence[Store]
    tasks: Sequence[str]

    @classmethod
    def of(
        cls, experiment: Experiment, stores: Sequence[Store], task: str | None = None, name: str | None = None
    ) -> Self:
        if task is not None and task not in experiment.tasks:
            raise InputError(f"--task: {experiment.name} has no task '{task}'. {suggest(task, experiment.tasks)}")
        for store in stores:
            if changes := differences(store.experiment.problem_settings(), experiment.problem_settings()):
                raise InputError(
                    f"The store {store.location} holds another problem: {'; '.join(changes[:3])}. "
                    "Simulate this config under another name, or train with the store's own by leaving out CONF."
                )
            if store.layout.operators < FEWEST_OPERATORS:
                raise InputError(
                    f"{store.location}: too few operators to hold any out. Simulate with --operators {FEWEST_OPERATORS} or more."
                )
        tasks = [task] if task else list(experiment.tasks)
        default = experiment.name + (f"_{task}" if task else "") + ("_icon" if experiment.train.model == "icon" else "")
        return cls(check_label(name or default), experiment, [store.seen_as(experiment) for store in stores], tasks)

    @classmethod
    def find(
        cls,
        home: Home,
        conf: str | None,
        data: Sequence[str],
        overrides: Mapping[str, Any],
        task: str | None,
        name: str | None,
    ) -> Self:
        experiment = load_experiment(conf, overrides) if conf else None
        if data:
            stores = [Store.open_complete(location) for location in data]
        elif conf and experiment:
            stores = [Store.open_complete(home.store(experiment.name), f"Make it: {home.command('simulate', conf)}")]
        else:
            stores = [Store.newest(home)]
        experiment = experiment or build_experiment(stores[0].experiment.settings(), overrides, stores[0].location)
        return cls.of(experiment, stores, task, name)

    @property
    def recipe(self) -> str:
        """The same for two trainings that were asked to do the same thing."""
        settings = self.experiment.model_dump(mode="json", exclude={"report", "simulate"})
        return fingerprint([self.name, settings, [store.identity for store in self.stores], self.tasks])
