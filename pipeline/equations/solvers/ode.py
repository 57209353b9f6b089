"""`kind: ode`"""

from typing import Literal

import numpy as np
from jaxtyping import Float
from pydantic import Field, PositiveFloat

from genicon_models.errors import InputError, suggest
from genicon_models.expressions.parsing import parse
from genicon_models.expressions.scope import Scope
from pipeline.config.equations import Solved
from pipeline.config.grid import Grid
from pipeline.config.sections import Expression, Name
from pipeline.equations.instances import Instances
from pipeline.equations.solving import Solutions, Solver, check_axis, fewest_steps, names_given, table_of

MAX_UNKNOWNS = 64
# Fixed steps are checked against shorter ones where a solution grows this much beyond its first few values.
SUSPICIOUS_GROWTH = 300


class Ode(Solver):
    """A system of first-order ODEs."""

    hint = (
        "If there is one: a stiff system needs `method: stiff`, and fixed steps more `substeps`; keep roots "
        "in their domain, as in sqrt(maximum(h, 0)); and smooth a switch on an unknown, as in tanh(v/0.01) "
        "for sign(v)."
    )

    kind: Literal["ode"]
    rates: dict[Name, Expression] = Field(
        min_length=1, max_length=MAX_UNKNOWNS, description="Each unknown's derivative in time."
    )
    initial: dict[str, Expression] = Field(description="Each unknown's value at the first grid point.")
    time: str = "t"
    method: Literal["rk4", "stiff", "euler"] = "rk4"
    substeps: int | None = Field(
        default=None, ge=1, le=100_000, description="Equal steps between two grid points, in place of error control."
    )
    tolerance: float = Field(default=1e-6, ge=1e-12, le=1e-2, description="The relative error allowed in one step.")
    max_step: PositiveFloat | None = Field(default=None, description="Set it below the length of a very short pulse.")
    interpolation: Literal["cubic", "linear", "hold"] = Field(
        default="cubic", description="How forcing functions run between grid points."
    )

    def check(self, scope: Scope, grid: Grid) -> Solved:
        check_axis("time", self.time, grid, periodic=False, points=2)
        solved: Solved = dict.fromkeys(self.rates, (self.time,))
        for name in self.initial:
            if name not in self.rates:
                raise InputError(f"equation.initial: '{name}' has no entry under `rates`. {suggest(name, self.rates)}")
        for name, rate in self.rates.items():
            if name not in self.initial:
                raise InputError(f"equation.initial: give '{name}' its first value.")
            scope.check(f"equation.initial.{name}", self.initial[name], within=())
            scope.check(f"equation.rates.{name}", rate, local=solved, within=(self.time,), pointwise=True)
        return solved

    @np.errstate(all="ignore")
    def solve(self, instances: Instances) -> Solutions:
        substeps = self.substeps or int(self.method == "euler")
        states = self._integrate(instances, substeps)
        if substeps:
            # An unstable step can give nonsense that is still finite.
            whole, early = (np.einsum("iup,iup->iu", part, part) for part in (states, states[..., :3]))
            grown = (whole / states.shape[2] > SUSPICIOUS_GROWTH**2 * early / 3).any(axis=1)
            if grown.any():
                finer = self._integrate(instances.only(grown.reshape(instances.count)), 3 * substeps)
                agrees = np.abs(states[grown] - finer).max(axis=2) <= 0.9 * np.abs(finer).max(axis=2)
                states[np.flatnonzero(grown)[~agrees.all(axis=1)]] = np.nan
        return {name: instances.as_field(states[:, index], self.time) for index, name in enumerate(self.rates)}

    def _integrate(self, instances: Instances, substeps: int) -> Float[np.ndarray, "instance unknown point"]:
        from pipeline.equations.kernels import runge_kutta
        from pipeline.equations.kernels.compilation import compile_kernel

        axis, rates = instances.grid[self.time], tuple(self.rates.values())
        given = names_given(map(parse, rates), [*self.rates, self.time])
        forcings = [name for name in given if instances.coordinates_of(instances.values[name])]
        scalars = [name for name in given if name not in forcings]
        states = np.empty((instances.count[0] * instances.count[1], len(rates), axis.points))
        states[..., 0] = table_of(instances, [self.initial[name] for name in self.rates]).T
        longest = self.max_step / axis.spacing if self.max_step else 1 / fewest_steps(rates, self.time, instances)
        degree = min({"hold": 0, "linear": 1, "cubic": 3}[self.interpolation], axis.points - 1)
        kernel = compile_kernel(
            runge_kutta, tuple(map(parse, rates)), tuple(self.rates), (self.time, *forcings, *scalars), "float64"
        )
        kernel(
            states,
            table_of(instances, forcings, self.time),
            table_of(instances, scalars),
            runge_kutta.METHODS[self.method],
            (axis.start, axis.spacing, substeps, min(1.0, longest), self.tolerance, degree),
        )
        return states
