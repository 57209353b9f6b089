"""A whole config: the problem, the tasks posed on it, and the settings of the three stages."""

import hashlib
import json
import math
from collections.abc import Iterator, Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveFloat, PositiveInt, model_validator

from genicon_models import objectives
from genicon_models.errors import InputError, suggest
from genicon_models.expressions.scope import Scope
from genicon_models.limits import MAX_DEMOS, MAX_POINTS, MAX_SAMPLES
from genicon_models.spec import Network
from pipeline.config.problem import Problem
from pipeline.config.sections import Expression, Name, Number, Section, omissible

Seed = Annotated[int, Field(ge=0, lt=2**63)]
if TYPE_CHECKING:
    Objective = str
else:
    Objective = Literal[objectives.NAMES]


def check_label(label: str) -> str:
    """Labels name folders and registered models."""
    if not (len(label) <= 100 and label[:1].isalnum() and all(c.isalnum() or c in "_-" for c in label)):
        raise InputError(f"'{label}' cannot be a name. Use up to 100 letters, digits, _ and -.")
    return label


Label = Annotated[str, AfterValidator(check_label)]


class View(Section):
    """A stored variable under another name, cut to a range or to one frame.

    Frames are counted from a starting frame that is drawn for each pair and shared by all its views.
    """

    of: str
    frame: dict[str, NonNegativeInt] = Field(default={}, max_length=1)
    range: dict[str, tuple[float, float]] = {}


# Asked for in every lane of every step.
@cache
def _whole_view(name: str) -> View:
    return View(of=name)


class Task(Section):
    """What a model is given, and what it predicts."""

    condition: list[str]
    qoi: list[str] = Field(min_length=1)
    same_mean: dict[str, str] = {}
    demos_from: Literal["several_trajectories", "one_trajectory", "either"] = "several_trajectories"

    @property
    def variables(self) -> list[str]:
        return [*self.condition, *self.qoi]


class Bounds(Section):
    """No sample lies outside these."""

    least: Number | None = Field(default=None, alias="from")
    most: Number | None = Field(default=None, alias="to")

    @model_validator(mode="after")
    def _leave_room(self) -> Self:
        if self.least is not None and self.most is not None and self.most <= self.least:
            raise ValueError(f"`to` ({self.most:g}) must be greater than `from` ({self.least:g}).")
        return self


class Simulation(Section):
    operators: int = Field(default=10_000, ge=1, le=10**9)
    pairs: int = Field(default=16, ge=1, le=100_000)
    seed: Seed = 0
    max_redrawn: Annotated[float, Field(ge=0, lt=1)] = omissible(0.05, "Stop if a larger share of draws blows up.")


class Training(Section):
    """What is left unset follows the device and the data."""

    model: Literal["genicon", "icon"] = "genicon"
    network: Network = omissible(
        "compact", "ring is for conservation laws. The last two are the paper's, with a token for each point."
    )
    exact_demos: bool = omissible(False, "For least_squares, where the operator fixes each answer, with no noise.")
    objective: Objective = omissible("score", "kl is the paper's adversarial objective, for GenICON.")
    lipschitz: PositiveFloat | None = omissible(None, "The critic's Lipschitz constant under objective: kl.")
    minutes: PositiveFloat | None = None
    steps: PositiveInt | None = None
    batch: int | None = Field(default=None, ge=1, le=65_536)
    demos: int = Field(default=5, ge=0, le=MAX_DEMOS)
    questions: int = Field(default=4, ge=1, le=64)
    width: int | None = Field(default=None, ge=32, le=2048, multiple_of=32)
    depth: int | None = Field(default=None, ge=1, le=48)
    patches: int | None = Field(default=None, ge=1, le=256)
    learning_rate: float | None = Field(default=None, gt=0, le=1)
    weight_decay: Annotated[float, Field(ge=0, le=10)] = omissible(
        0.0, "Pulls weights to zero. It helps with noise or few data."
    )
    precision: Literal["float32", "bfloat16"] | None = None
    graphs: bool = omissible(False, "On GPUs, replay each step as CUDA graphs.")
    seed: Seed = 0

    @model_validator(mode="after")
    def _one_budget(self) -> Self:
        if self.minutes and self.steps:
            raise ValueError("give `minutes` or `steps`, not both.")
        return self

    @model_validator(mode="after")
    def _choices_agree(self) -> Self:
        if self.objective == "kl" and self.model == "icon":
            raise ValueError("the kl objective trains a sampler. For ICON, set `objective` to score.")
        if self.lipschitz and self.objective != "kl":
            raise ValueError(
                "`lipschitz` belongs to the adversarial objective. Set `objective` to kl, or leave it out."
            )
        if (self.patches or 1) > 1 and self.network not in ("compact", "ring"):
            raise ValueError(
                f"the {self.network} network has no patches. Leave `patches` out, or set `network` to compact."
            )
        return self


class Reporting(Section):
    operators: PositiveInt = 1000
    samples: int = Field(default=256, ge=1, le=MAX_SAMPLES)
    seed: Seed = 0
    observables: list[Expression] = omissible([], "Numbers of the solution to work out, or limits: max(u) > 85.")
    noise_free: bool = omissible(False, "Describe the solution itself, and not its next measurement.")


class Experiment(Problem):
    name: Label
    description: str = ""
    views: dict[Name, View] = {}
    units: dict[str, str] = {}
    bounds: dict[str, Bounds] = omissible({}, "Limits that a variable cannot pass, such as {conc: {from: 0}}.")
    log_above: dict[str, PositiveFloat] = omissible({}, "Learn a variable's logarithm, where it is above this size.")
    tasks: dict[Label, Task] = Field(min_length=1)
    simulate: Simulation = Simulation()
    train: Training = Training()
    report: Reporting = Reporting()

    def view(self, name: str) -> View:
        return self.views.get(name) or _whole_view(name)

    def setting_of[Setting](self, name: str, settings: Mapping[str, Setting]) -> Setting | None:
        """A view's own, or else that of the variable it is cut from."""
        return settings.get(name, settings.get(self.view(name).of))

    def points_of(self, name: str) -> dict[str, list[int]]:
        """For each coordinate that a task's variable is a function of, the grid indices that it keeps."""
        view, kept = self.view(name), {}
        for coordinate in self.stored[view.of].coordinates:
            if coordinate not in view.frame:
                axis = self.grid[coordinate]
                (low, high), slack = view.range.get(coordinate, (axis.start, axis.end)), 1e-6 * axis.spacing
                kept[coordinate] = [at for at, value in enumerate(axis.values) if low - slack <= value <= high + slack]
        return kept

    def settings(self) -> dict[str, Any]:
        """As a config file would give them, with every default filled in."""
        return self.model_dump(mode="json", exclude_none=True)

    def data_settings(self) -> dict[str, Any]:
        """What must agree for two simulations to belong in one store."""
        return self.problem_settings() | {"simulate": self.simulate.model_dump(include={"pairs", "seed"})}

    @model_validator(mode="after")
    def _tasks_fit_the_problem(self) -> Self:
        per_pair = [name for name, variable in self.stored.items() if variable.per_pair]
        for name, view in self.views.items():
            self._check_view(name, view, per_pair)
        if len({along for view in self.views.values() for along in view.frame}) > 1:
            raise InputError("views: take all frames along the same coordinate.")
        for name, task in self.tasks.items():
            self._check_task(f"tasks.{name}", task, [*per_pair, *self.views])
        if self.train.network == "ring":
            self._check_ring()
        scope = Scope(list(self.grid))
        scope.names |= {name: tuple(self.points_of(name)) for task in self.tasks.values() for name in task.variables}
        for text in self.report.observables:
            scope.check("report.observables", text, within=())
        for key, also in {"units": self.grid, "bounds": {}, "log_above": {}}.items():
            for name in getattr(self, key):
                if name not in (known := [*also, *self.stored, *self.views]):
                    raise InputError(f"{key}: there is no '{name}'. {suggest(name, known)}")
        return self

    def _check_ring(self) -> None:
        first = next(iter(self.tasks.values()))
        points = [self.points_of(name) for name in first.variables]
        fits = (
            all(task.same_mean and sorted(task.variables) == sorted(first.variables) for task in self.tasks.values())
            and len(points) == 2
            and points[0] == points[1]
            and [
                self.grid[along].periodic and self.grid[along].points == len(kept) for along, kept in points[0].items()
            ]
            == [True]
            and not any(self.has_point_noise(self.view(name).of) for name in first.variables)
        )
        if not fits:
            raise InputError(
                "train.network: ring takes one function to another, on the whole of one periodic axis, with "
                "`same_mean` and no noise at the points. Set train.network to compact."
            )

    def _check_view(self, name: str, view: View, per_pair: list[str]) -> None:
        key = f"views.{name}"
        if name in self.grid:
            raise InputError(f"{key}: '{name}' is a coordinate. Choose another name.")
        if view.of not in per_pair:
            raise InputError(f"{key}.of: '{view.of}' is not stored per pair. {suggest(view.of, per_pair)}")
        coordinates = self.stored[view.of].coordinates
        for along in [*view.frame, *view.range]:
            if along not in coordinates or (along in view.frame and along in view.range):
                raise InputError(f"{key}: cut each of {', '.join(coordinates)} at most once, and no other.")
        for along, offset in view.frame.items():
            if offset >= (frames := self.grid[along].points):
                raise InputError(f"{key}.frame: there are {frames} frames, so the last is {frames - 1}.")
        if any(len(points) < 2 for points in self.points_of(name).values()):
            raise InputError(f"{key}.range: fewer than two grid points lie in it. Widen it.")

    def _check_task(self, key: str, task: Task, known: list[str]) -> None:
        for name in task.variables:
            if name in self.operator and name not in self.views:
                raise InputError(f"{key}: models never see the operator's '{name}'. Draw it under `pair`.")
            if name not in known:
                raise InputError(f"{key}: there is no variable '{name}'. {suggest(name, known)}")
            if task.variables.count(name) > 1:
                raise InputError(f"{key}: '{name}' is listed twice. Keep it as condition or as QoI.")
            points = self.points_of(name)
            if len(points) > 2 or math.prod(map(len, points.values())) > MAX_POINTS:
                raise InputError(
                    f"{key}: '{name}' varies with {' and '.join(points)}, but models take two coordinates and "
                    f"{MAX_POINTS:,} points at most. Use a coarser grid, or add a view such as "
                    f"{{of: {self.view(name).of}, frame: {{{next(iter(points))}: 0}}}}."
                )
        for qoi, condition in task.same_mean.items():
            if qoi not in task.qoi or condition not in task.condition:
                raise InputError(f"{key}.same_mean: write it as {{QOI: CONDITION}}, with this task's names.")
            if any(self.setting_of(name, self.log_above) for name in (qoi, condition)):
                raise InputError(f"{key}.same_mean: a mean is kept only for variables that are not under `log_above`.")
        if task.demos_from != "several_trajectories" and not any(self.view(name).frame for name in task.variables):
            raise InputError(f"{key}.demos_from: {task.demos_from} needs views that take a `frame`.")


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as (dotted key, value)."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def differences(had: Mapping[str, Any], wanted: Mapping[str, Any]) -> list[str]:
    old, new = dict(flatten(had)), dict(flatten(wanted))
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    return [f"{key} is {old.get(key, 'unset')} there and {new.get(key, 'unset')} here" for key in changed]


def fingerprint(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:16]
