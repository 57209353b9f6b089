"""`kind: conservation_law`"""

from typing import Literal

import numpy as np
from jaxtyping import Float
from pydantic import Field, PositiveFloat

from genicon_models.errors import InputError
from genicon_models.expressions.parsing import Call, parse, walk
from genicon_models.expressions.scope import Scope
from pipeline.config.equations import End, Slope, Solved, given_at
from pipeline.config.grid import Grid
from pipeline.config.sections import Expression, Name, omissible
from pipeline.equations.instances import Instances
from pipeline.equations.lookups import with_series
from pipeline.equations.solving import Solutions, Solver, check_axis, fewest_steps, names_given, table_of

FEWEST_STEPS_PER_FRAME = 8


class ConservationLaw(Solver):
    """u_t + flux(u)_x = viscosity u_xx + source, on a ring or between given ends."""

    hint = "If there is one: it may need over a million steps a frame, or a shorter `time_step` or `cfl`."

    kind: Literal["conservation_law"]
    unknown: Name
    flux: Expression
    initial: Expression
    space: str = "x"
    time: str = "t"
    cfl: float = Field(default=0.8, gt=0, le=1.5)
    time_step: PositiveFloat | None = Field(default=None, description="A fixed step, in place of `cfl`.")
    viscosity: Expression | None = omissible(None, "One number, 0 or more, for each solution.")
    source: Expression | None = omissible(None, "It may vary with the unknown, with space and with time.")
    left: End | None = omissible(None, "Needed unless the axis is periodic. {slope: 0} lets waves out.")
    right: End | None = omissible(None, "Needed unless the axis is periodic. {slope: 0} lets waves out.")
    warm_up: Expression | None = omissible(None, "How long the initial state evolves before the first frame.")
    wave_range: tuple[float, float] | None = omissible(None, "Take the wave speed over these values of u as well.")

    @property
    def is_closed_ring(self) -> bool:
        return all(part is None for part in (self.viscosity, self.source, self.left, self.right))

    def check(self, scope: Scope, grid: Grid) -> Solved:
        check_axis("space", self.space, grid, periodic=None, points=5)
        check_axis("time", self.time, grid, periodic=False, points=2)
        ends = {"left": self.left, "right": self.right}
        if any((end is None) != grid[self.space].periodic for end in ends.values()):
            raise InputError(
                f"equation: give both `left` and `right`, or else neither and `periodic: true` in grid.{self.space}."
            )
        along = (self.time, self.space)
        terms = {"flux": self.flux, "source": self.source} | {side: end and given_at(end) for side, end in ends.items()}
        for key, text in terms.items():
            local: Solved = {} if isinstance(ends.get(key), str) else {self.unknown: ()}
            scope.check(
                f"equation.{key}", text or "0", local=local, within=along, pointwise=True, lookups=key == "flux"
            )
        scope.check("equation.initial", self.initial, within=(self.space,))
        scope.check("equation.viscosity", self.viscosity or "0", within=())
        scope.check("equation.warm_up", self.warm_up or "0", within=())
        for call in walk(parse(self.flux)):
            if isinstance(call, Call) and call.function == "at":
                check_axis("flux", str(call.arguments[1]), grid, periodic=False, points=4)
        uniform = not scope.check("equation.flux", self.flux, local={self.unknown: ()})
        if (self.warm_up or self.wave_range) and not (self.is_closed_ring and uniform):
            raise InputError("equation: `warm_up` and `wave_range` are only for u_t + flux(u)_x = 0 on a ring.")
        return {self.unknown: along}

    def solve(self, instances: Instances, dtype: type = np.float32) -> Solutions:
        from pipeline.equations.kernels import balance, ring
        from pipeline.equations.kernels.compilation import compile_kernel

        space, time = instances.grid[self.space], instances.grid[self.time]
        ends = (self.left, self.right)
        terms = (self.flux, self.source or "0", *(given_at(end or "0") for end in ends))
        flux, instances = with_series(parse(self.flux), instances)
        trees = (flux, *map(parse, terms[1:]))
        given = names_given(trees, [self.unknown])
        varying = {along for name in given for along in instances.coordinates_of(instances.values[name])}
        on_ring, steps = self.is_closed_ring and not varying, (space.spacing, self.cfl, self.time_step or 0.0)
        initial = instances.rows(self.initial, self.space)
        # Viscosity takes many small steps, whose changes float32 would round away.
        frames: np.ndarray = np.empty((len(initial), time.points, space.points), dtype if on_ring else float)
        frames[:, 0] = initial

        if on_ring:
            kernel = compile_kernel(ring, (flux,), (self.unknown,), given, frames.dtype.name)
            table, waves = table_of(instances, given).astype(frames.dtype), self.wave_range or (np.inf, -np.inf)
            if self.warm_up is not None:
                kernel(early := frames[:, :2].copy(), table, _at_least_zero(instances, self.warm_up), waves, steps)
                frames[:, 0] = early[:, 1]
            kernel(frames, table, np.full(len(frames), time.spacing), waves, steps)
        else:
            in_time = self.time in varying
            table = table_of(instances, given, *[self.time] * in_time, self.space)
            kinds = tuple(
                balance.SLOPE if isinstance(end, Slope) else balance.VALUE if end else balance.RING for end in ends
            )
            fewest = max(FEWEST_STEPS_PER_FRAME, fewest_steps(terms, self.time, instances))
            viscosity = _at_least_zero(instances, self.viscosity or "0")
            kernel = compile_kernel(balance, trees, (self.unknown,), given, "float64")
            kernel(
                frames, table if in_time else table[:, :, None].copy(), viscosity, kinds, (time.spacing, fewest), steps
            )
        return {self.unknown: instances.as_field(frames, self.time, self.space)}


def _at_least_zero(instances: Instances, expression: str) -> Float[np.ndarray, " instance"]:
    if not ((values := table_of(instances, [expression])[0]) >= 0).all():
        raise InputError(f"'{expression}' must be 0 or more, but is drawn as {values.min():.3g}.")
    return values
