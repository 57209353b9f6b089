"""One attempt at a batch of instances: draw them, solve them, and see which blew up."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Bool, Float32

from genicon_models.errors import InputError, blaming
from pipeline.config.problem import Prior, Problem
from pipeline.equations.instances import Instances
from pipeline.equations.observation import measure, thin
from pipeline.equations.priors import Field
from pipeline.equations.solving import solve

MAX_REDRAWS = 1000
LARGEST = float(np.finfo(np.float32).max)
# A solution this many times the size of its block's median, and of 1, has run away even if it is still finite.
RUNAWAY = 1e6


@dataclass(frozen=True)
class Attempt:
    operators: Instances
    instances: Instances
    failed: Bool[np.ndarray, "operator pair"]
    ceilings: Mapping[str, float]


def draw_operators(problem: Problem, instances: Instances) -> Instances:
    constants = {name: np.asarray(value) for name, value in problem.constants.items()}
    once = replace(instances.knowing(constants), count=(instances.count[0], 1))
    return replace(_draw("operator", problem.operator, once), count=instances.count)


def attempt(problem: Problem, operators: Instances, ceilings: Mapping[str, float] | None = None) -> Attempt:
    """Draw and solve pairs. `ceilings` are the sizes at which solutions have run away; by default, of this batch."""
    instances = _draw("pair", problem.pair, operators)
    with blaming("equation"):
        solutions = solve(problem.equation, instances)
        sizes = {name: _size(solution, instances) for name, solution in solutions.items()}
        failed = ~np.all([size <= LARGEST for size in sizes.values()], axis=0)
        if failed.any():
            instances.causes.add(
                f"The solver found no finite solution. {getattr(problem.equation, 'hint', '')}".strip()
            )
        ceilings = ceilings or {name: _ceiling(size) for name, size in sizes.items()}
        if accept := problem.equation.accept:
            refused = _size(instances.knowing(solutions).evaluate(accept), instances) == 0
        else:
            refused = np.any([size > ceilings[name] for name, size in sizes.items()], axis=0)
    if (refused & ~failed).any():
        ran_away = "Some solutions were a million times the usual size; equation.accept can allow that."
        instances.causes.add(f"Some solutions failed '{accept}'." if accept else ran_away)
    failed = failed | refused
    if failed.any():
        mask = failed.reshape(instances.shape())
        solutions = {name: np.where(mask, np.nan, solution) for name, solution in solutions.items()}
    return Attempt(operators, instances.knowing(solutions), failed, ceilings)


def stored_arrays(problem: Problem, tried: Attempt) -> dict[str, Float32[np.ndarray, "operator ..."]]:
    """Every stored variable as it is observed, in the store's layout."""
    instances, arrays = tried.instances, {}
    for name, (per_pair, coordinates) in problem.stored.items():
        if how := problem.observations.get(name):
            with blaming(f"observe.{name}"):
                value = measure(name, how, coordinates, instances)
                _require_finite((_size(value, instances) <= LARGEST) | tried.failed, how.value or name)
            value = thin(name, value, how, coordinates, instances)
        else:
            value = instances.values[name]
        full = instances.spelled_out(value, *coordinates)
        arrays[name] = (full if per_pair else full[:, 0]).astype(np.float32, order="C")
    return arrays


def _draw(section: str, priors: Mapping[str, Prior], instances: Instances) -> Instances:
    for name, prior in priors.items():
        with blaming(key := f"{section}.{name}"):
            instances = instances.knowing({name: _draw_until(key, name, prior, instances)})
    return instances


def _draw_until(key: str, name: str, prior: Prior, instances: Instances) -> Field:
    sampler = instances.sampler(key)
    drawn = instances.evaluate(prior.draw, sampler)
    for _ in range(MAX_REDRAWS):
        _require_finite(_size(drawn, instances) <= LARGEST, prior.draw)
        if prior.until is None or (accepted := instances.knowing({name: drawn}).evaluate(prior.until)).all():
            return drawn
        drawn = np.where(accepted, drawn, instances.evaluate(prior.draw, sampler))
    raise InputError(f"'{prior.until}' still fails after {MAX_REDRAWS} draws. Loosen it, or change the prior.")


def _require_finite(finite: Bool[np.ndarray, "..."] | np.bool_, expression: str) -> None:
    if not finite.all():
        raise InputError(f"'{expression}' gives values that are not finite. Check its domain and scale.")


def _size(value: Field, instances: Instances) -> Field:
    """Each instance's Euclidean norm, which is quicker to take than its largest value; NaN if it has one."""
    flat = value.reshape(*value.shape[:2], -1)
    return np.broadcast_to(np.sqrt(np.einsum("...i,...i->...", flat, flat)), instances.count)


def _ceiling(sizes: Field) -> float:
    telling = sizes[(sizes > 0) & (sizes <= LARGEST)]
    return min(LARGEST, RUNAWAY * max(1, float(np.median(telling)))) if len(telling) else LARGEST
