"""The members of a mixture: other configs, whose variables fill the mixture's own."""

from collections.abc import Mapping
from dataclasses import dataclass

from pydantic import ValidationError

from genicon_models.errors import InputError, suggest
from pipeline.config.equations import Imported, Mixture, PythonFunction
from pipeline.config.experiment import Experiment


@dataclass(frozen=True)
class Membership:
    """One kind of problem in a mixture."""

    name: str
    mixture: Experiment
    family: Experiment
    fills: Mapping[str, str]

    @property
    def simulated(self) -> Experiment:
        """The family as the mixture has it simulated, under a name that no store of the user's own has."""
        name = f"{self.mixture.name}_{self.family.name}"[:100]
        return self.family.model_copy(update={"name": name, "simulate": self.mixture.simulate})

    def is_in(self, stored: Experiment) -> bool:
        """Whether a store of that config solves this member's equation, under whatever priors."""
        return (stored.equation, stored.grid, stored.stored) == (
            self.family.equation,
            self.family.grid,
            self.family.stored,
        )


def members_of(experiment: Experiment) -> list[Membership]:
    """None unless it is a mixture."""
    if not isinstance(experiment.equation, Mixture):
        return []
    members = []
    for name, member in experiment.equation.members.items():
        try:
            family = Experiment.model_validate(member.config)
        except ValidationError as error:
            raise InputError(f"equation.members.{name}.config: {error.errors()[0]['msg']}") from None
        members.append(_checked(Membership(name, experiment, family, member.fills)))
    families = {member.family.name: member.family for member in members}
    if clashing := [member.family.name for member in members if member.family != families[member.family.name]]:
        raise InputError(f"equation.members: two different configs are named {clashing[0]}. Rename one.")
    return members


def to_simulate(experiment: Experiment) -> list[Experiment]:
    """The config itself, or each of a mixture's."""
    return list({member.family.name: member.simulated for member in members_of(experiment)}.values()) or [experiment]


def _checked(member: Membership) -> Membership:
    key, family, mixture = f"equation.members.{member.name}", member.family, member.mixture
    if isinstance(family.equation, Mixture | Imported | PythonFunction):
        raise InputError(f"{key}: a member needs a built-in solver, and this one's kind is {family.equation.kind}.")
    if mixture.operator or mixture.pair or mixture.observe or mixture.constants:
        raise InputError("a mixture draws and observes nothing itself. Move its priors to the members' configs.")
    if len(mixture.tasks) > 1 or mixture.views:
        raise InputError("tasks: a mixture has one task and no views. List an inverse problem as another member.")
    ((task_name, task),) = mixture.tasks.items()
    if unfilled := [name for name in task.qoi if name not in member.fills]:
        raise InputError(f"{key}.fills: say which variable is '{unfilled[0]}'.")
    known = [name for name, variable in family.stored.items() if variable.per_pair] + list(family.views)
    for slot, name in member.fills.items():
        if slot not in task.variables:
            raise InputError(f"{key}.fills: the task '{task_name}' has no '{slot}'. {suggest(slot, task.variables)}")
        if name not in known:
            raise InputError(f"{key}.fills: {family.name} has no '{name}' for each pair. {suggest(name, known)}")
        if len(family.points_of(name)) != len(mixture.points_of(slot)) or len(mixture.points_of(slot)) > 1:
            raise InputError(
                f"{key}.fills: '{name}' and '{slot}' must both be numbers, or functions of one coordinate."
            )
        seen = family.observations.get(stored := family.view(name).of)
        if family.has_point_noise(stored) or (seen and seen.points):
            raise InputError(f"{key}.fills: '{name}' has noise or gaps at its points, and cannot change its grid.")
    return member
