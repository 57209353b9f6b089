"""Which stores and config a training is about. Checked before anything slow is imported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from genicon_models.errors import InputError, suggest
from pipeline.config.experiment import Experiment, check_label, differences, fingerprint
from pipeline.config.mixtures import Membership, members_of, to_simulate
from pipeline.runtime.home import Home
from pipeline.store.layout import FEWEST_OPERATORS
from pipeline.store.reading import Store


@dataclass(frozen=True)
class Start:
    """The model that a training fine-tunes."""

    label: str
    digest: str
    model: Any  # an OperatorModel, which would bring in torch


@dataclass(frozen=True)
class Lesson:
    """What is to be learned, from which data, under which name."""

    name: str
    experiment: Experiment
    stores: Sequence[Store]
    tasks: Sequence[str]
    start: Start | None = None

    @classmethod
    def of(
        cls, experiment: Experiment, stores: Sequence[Store], task: str | None = None, name: str | None = None
    ) -> Self:
        if task is not None and task not in experiment.tasks:
            raise InputError(f"--task: {experiment.name} has no task '{task}'. {suggest(task, experiment.tasks)}")
        if members := members_of(experiment):
            stores = [_store_of(member, stores) for member in members]
        for store in stores:
            wanted = store.member.family if store.member else experiment
            if changes := differences(store.experiment.problem_settings(), wanted.problem_settings()):
                raise InputError(
                    f"The store {store.location} holds another problem: {'; '.join(changes[:3])}. "
                    "Simulate this config under another name, or train with the store's own by leaving out CONF."
                )
            if store.layout.operators < FEWEST_OPERATORS:
                raise InputError(
                    f"{store.location}: too few operators to hold any out. That takes {FEWEST_OPERATORS} or more."
                )
        tasks = [task] if task else list(experiment.tasks)
        default = experiment.name + (f"_{task}" if task else "") + ("_icon" if experiment.train.model == "icon" else "")
        return cls(
            check_label(name or default),
            experiment,
            [store if store.member else store.seen_as(experiment) for store in stores],
            tasks,
        )

    @property
    def recipe(self) -> str:
        """The same for two trainings that were asked to do the same thing."""
        settings = self.experiment.model_dump(mode="json", exclude={"report", "simulate"})
        return fingerprint(
            [self.name, settings, [store.identity for store in self.stores], self.tasks, *self._started().values()]
        )

    def run_settings(self, plan: Mapping[str, Any]) -> dict[str, Any]:
        """All that shapes a training. Checkpoints are found by its hash."""
        data = [
            {
                "location": store.location,
                "identity": store.identity,
                "operators": store.layout.operators,
                "pairs": store.experiment.simulate.pairs,
            }
            for store in self.stores
        ]
        config = self.stores[0].posed.settings()
        return {**config, "data": dict(enumerate(data)), "plan": plan, "trained_tasks": self.tasks} | self._started()

    def _started(self) -> dict[str, str]:
        return {"first_weights": self.start.digest} if self.start else {}


def stores_of(member: Membership, stores: Sequence[Store]) -> list[Store]:
    """Seen as the member: those that hold its very problem, or else its equation under other priors."""
    found = [store for store in stores if member.is_in(store.experiment)]
    exact = [store for store in found if store.experiment.problem_settings() == member.family.problem_settings()]
    return [replace(store, member=member) for store in exact or found]


def _store_of(member: Membership, stores: Sequence[Store]) -> Store:
    found = stores_of(member, stores)
    own = [store for store in found if store.experiment.name == member.simulated.name] or found
    if len({store.location for store in own}) != 1:
        raise InputError(f"--data: give one store of {member.family.name}, or leave --data out.")
    return own[0]


def find_stores(home: Home, data: Sequence[str], experiment: Experiment | None, conf: str) -> list[Store]:
    """Those given, or else the config's own, or else the newest."""
    if data:
        return [Store.open_complete(location) for location in data]
    if experiment:
        mend = f"Make it: {home.command('simulate', conf)}"
        return [Store.open_complete(home.store(each.name), mend) for each in to_simulate(experiment)]
    return [Store.newest(home)]
