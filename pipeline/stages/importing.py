"""In place of stage one: a user's own data into a store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from genicon_models.errors import InputError
from genicon_models.spec import Axis, Variable
from pipeline.config.experiment import Experiment, fingerprint
from pipeline.config.loading import build_experiment
from pipeline.equations.redraws import Redraws
from pipeline.importing.dealing import Deal
from pipeline.importing.describing import grid_of, noisy_variables, settings_like, tasks_of
from pipeline.importing.opening import Hints, opened
from pipeline.importing.regridding import regridded, thinned
from pipeline.importing.source import Source
from pipeline.runtime.claims import claimed
from pipeline.runtime.console import Progress, counted, say, size_in_words
from pipeline.runtime.home import require_space
from pipeline.runtime.storage import sizes_under
from pipeline.store.layout import FEWEST_OPERATORS
from pipeline.store.reading import Store
from pipeline.store.views import Views
from pipeline.store.writing import LOCK, discard_store, finish_store, is_sound, plan_store, prepare_store, write_shard


@dataclass(frozen=True, kw_only=True)
class Request:
    files: Sequence[str]
    name: str
    condition: Sequence[str] = ()
    qoi: Sequence[str] = ()
    columns: Sequence[str] = ()
    axes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    every: Mapping[str, int] = field(default_factory=dict)
    periodic: Sequence[str] = ()
    pairs: int | None = None
    like: Views | None = None  # a model's config and tasks
    changes: Mapping[str, Any] = field(default_factory=dict)


def import_data(request: Request, location: str) -> Store:
    """Make the store, or finish or repair one made from the same files in the same way."""
    like = {name: _whole(request.like.experiment, name) for name in request.like.sources} if request.like else None
    wanted = [*request.condition, *request.qoi] if request.condition and request.qoi else []
    with opened(
        request.files,
        Hints(
            columns=request.columns,
            axes=request.axes,
            wanted=wanted,
            like=like,
            units=request.like.experiment.units if request.like else None,
        ),
    ) as (
        source,
        digest,
    ):
        source, settings = _described(thinned(source, request.every), request)
        deal = Deal.of(source, request.pairs)
        settings["equation"] |= {
            "kind": "imported",
            "variables": {name: list(along) for name, along in source.variables.items()},
            "parameters": deal.parameters,
            "digest": fingerprint([digest, request.columns, request.axes, request.every]),
        }
        settings |= {"name": request.name, "simulate": {"operators": len(deal.origins), "pairs": deal.pairs}}
        experiment = build_experiment(settings, request.changes, request.files[0])
        shapes = {name: axis.points for name, axis in experiment.grid.items()}
        if shapes != {name: len(at) for name, at in source.positions.items()} or (
            experiment.simulate.operators,
            experiment.simulate.pairs,
        ) != (len(deal.origins), deal.pairs):
            raise InputError(
                "--set: the data decide the numbers of points, pairs and operators. Use --every or --pairs."
            )
        layout = plan_store(experiment, location).layout
        size = layout.operators * layout.operator_bytes
        require_space(location, size - sum(sizes_under(location).values()), "Keep fewer points with --every")
        _announce(experiment, deal, size)
        with claimed(f"{location}/{LOCK}", location):
            return _fill(experiment, location, deal)


def _whole(experiment: Experiment, name: str) -> Variable:
    grid = experiment.grid
    along = experiment.stored[name].coordinates
    return Variable(
        axes=tuple(Axis(name=each, grid=tuple(grid[each].values), period=grid[each].period) for each in along)
    )


def _described(source: Source, request: Request) -> tuple[Source, dict[str, Any]]:
    if not (like := request.like):
        settings = {"grid": grid_of(source, request.periodic)} | tasks_of(source, request.condition, request.qoi)
        return source, settings | {"equation": {"noisy": noisy_variables(source)}}
    model, settings = like.experiment, settings_like(like.experiment, like.task_names, source)
    shown = {name for variable in like.variables.values() for name in variable.coordinates}
    grid_of(source, ())  # which checks the points
    for axis in {axis for name in like.sources for axis in _whole(model, name).axes if axis.name in shown}:
        source = regridded(source, axis)
    grid = grid_of(source, request.periodic) | {name: model.settings()["grid"][name] for name in shown}
    noisy = {*noisy_variables(source), *filter(model.has_point_noise, like.sources)}
    # The model's own variables that are exact stay so, unless the user says otherwise.
    noisy -= {name for name in like.sources if not model.has_point_noise(name) and name not in _predicted(like)}
    return replace(source, ranges={}), settings | {"grid": grid, "equation": {"noisy": sorted(noisy)}}


def _predicted(like: Views) -> set[str]:
    return {like.experiment.view(name).of for task in like.tasks.values() for name in task.qoi}


def _announce(experiment: Experiment, deal: Deal, size: int) -> None:
    source, operators = deal.source, len(deal.origins)
    say(f"{experiment.name}: {counted(operators, 'operator')} × {counted(deal.pairs, 'pair')}, {size_in_words(size)}.")
    if operators > len(source.operators):
        say(
            f"The data's {counted(len(source.operators), 'operator')} were cut into those; `origin` says which each is."
        )
    if operators < FEWEST_OPERATORS:
        say(f"Training needs {FEWEST_OPERATORS} operators, so that some can be held out. Add data, or lower --pairs.")
    for name, axis in experiment.grid.items():
        say(f"{name}: {axis.points:,} {'uneven ' * bool(axis.listed)}points from {axis.start:g} to {axis.end:g}.")
    for name, task in experiment.tasks.items():
        say(f"Task {name}: {', '.join(task.condition) or 'nothing'} → {', '.join(task.qoi)}.")
    if noisy := list(filter(experiment.has_point_noise, source.variables)):
        say(f"Allowed noise at each point: {', '.join(noisy)}. To change that: --set 'equation.noisy=[]'")


def _fill(experiment: Experiment, location: str, deal: Deal) -> Store:
    existing, store = Store.open(location), plan_store(experiment, location)
    prepare_store(store)
    try:
        with Progress("Importing", store.layout.shards) as progress:
            for shard in range(store.layout.shards):
                if not is_sound(store, shard):
                    write_shard(store, shard, deal.shard(store.layout.operators_in(shard)), Redraws())
                progress.show(shard + 1)
    except InputError:
        # The files need mending, and a stub of their store would stand in the way.
        if not existing:
            discard_store(location)
        raise
    finish_store(store, Redraws())
    return store
