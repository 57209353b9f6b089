"""Each kind of equation, from the values drawn for a batch of instances to its solutions."""

from collections.abc import Sequence
from functools import singledispatch

import numpy as np
from jaxtyping import Float

from genicon_models.errors import InputError
from genicon_models.expressions.parsing import Call, Node, names_in, parse, poles_in, switches_with
from pipeline.config.equations import (
    BoundaryValue,
    ClosedForm,
    ConservationLaw,
    Elliptic,
    Ode,
    PythonFunction,
    Slope,
    given_at,
)
from pipeline.equations.instances import Instances
from pipeline.equations.kernels import balance, newton, ring, runge_kutta
from pipeline.equations.kernels.compilation import compile_kernel
from pipeline.equations.lookups import with_series
from pipeline.equations.priors import Field
from pipeline.equations.user_function import call_user_function

# Fixed steps are checked against shorter ones where a solution grows this much beyond its first few values.
SUSPICIOUS_GROWTH = 300
# The fewest steps over the whole time, where a term may switch on and off: a long step would miss a short pulse.
STEPS_FOR_PULSES = 1000
FEWEST_STEPS_PER_FRAME = 8


@singledispatch
def solve(equation: object, instances: Instances) -> dict[str, Field]:
    """The equation's unknowns for each instance; NaN where the solver failed."""
    raise TypeError(f"No solver is registered for {type(equation).__name__}.")


solve.register(PythonFunction, call_user_function)


@solve.register(ClosedForm)
def solve_closed_form(equation: ClosedForm, instances: Instances) -> dict[str, Field]:
    for name, text in equation.solutions.items():
        instances = instances.knowing({name: instances.evaluate(text)})
    return {name: instances.values[name] for name in equation.solutions}


@solve.register(Ode)
@np.errstate(all="ignore")
def solve_ode(equation: Ode, instances: Instances) -> dict[str, Field]:
    substeps = equation.substeps or int(equation.method == "euler")
    states = _integrate(equation, instances, substeps)
    if substeps:
        # An unstable step can give nonsense that is still finite.
        whole, early = (np.einsum("iup,iup->iu", part, part) for part in (states, states[..., :3]))
        grown = (whole / states.shape[2] > SUSPICIOUS_GROWTH**2 * early / 3).any(axis=1)
        if grown.any():
            finer = _integrate(equation, instances.only(grown.reshape(instances.count)), 3 * substeps)
            agrees = np.abs(states[grown] - finer).max(axis=2) <= 0.9 * np.abs(finer).max(axis=2)
            states[np.flatnonzero(grown)[~agrees.all(axis=1)]] = np.nan
    return {name: instances.as_field(states[:, index], equation.time) for index, name in enumerate(equation.rates)}


def _integrate(equation: Ode, instances: Instances, substeps: int) -> Float[np.ndarray, "instance unknown point"]:
    axis, rates = instances.grid[equation.time], tuple(equation.rates.values())
    given = _names_given(rates, [*equation.rates, equation.time])
    forcings = [name for name in given if instances.coordinates_of(instances.values[name])]
    scalars = [name for name in given if name not in forcings]
    states = np.empty((instances.count[0] * instances.count[1], len(rates), axis.points))
    states[..., 0] = _table(instances, [equation.initial[name] for name in equation.rates]).T
    longest = (
        equation.max_step / axis.spacing if equation.max_step else 1 / _fewest_steps(rates, equation.time, instances)
    )
    degree = min({"hold": 0, "linear": 1, "cubic": 3}[equation.interpolation], axis.points - 1)
    kernel = compile_kernel(
        runge_kutta, tuple(map(parse, rates)), tuple(equation.rates), (equation.time, *forcings, *scalars), "float64"
    )
    kernel(
        states,
        _table(instances, forcings, equation.time),
        _table(instances, scalars),
        runge_kutta.METHODS[equation.method],
        (axis.start, axis.spacing, substeps, min(1.0, longest), equation.tolerance, degree),
    )
    return states


@solve.register(BoundaryValue)
def solve_boundary_value(equation: BoundaryValue, instances: Instances) -> dict[str, Field]:
    axis, ends = instances.grid[equation.space], (equation.left, equation.right)
    values = [instances.rows(end)[:, None] for end in ends if isinstance(end, str)] or [instances.rows("0")[:, None]]
    across = np.linspace(0, 1, axis.points)
    solutions = values[0] * (1 - across) + values[-1] * across
    if equation.guess is not None:
        free = slice(int(isinstance(ends[0], str)), axis.points - isinstance(ends[1], str))
        solutions[:, free] = instances.rows(equation.guess, equation.space)[:, free]
    terms = (equation.residual, *(end.slope if isinstance(end, Slope) else "0" for end in ends))
    given = _names_given(terms, equation.derivatives)
    table = _table(instances, given, equation.space).reshape(len(given), solutions.size)
    trees = (*map(parse, terms), _branch(parse(equation.residual), equation.derivatives))
    kernel = compile_kernel(newton, trees, tuple(equation.derivatives), given, "float64")
    kernel(solutions, table, axis.spacing, tuple(isinstance(end, Slope) for end in ends))
    return {equation.unknown: instances.as_field(solutions, equation.space)}


@solve.register(ConservationLaw)
def solve_conservation_law(
    equation: ConservationLaw, instances: Instances, dtype: type = np.float32
) -> dict[str, Field]:
    space, time = instances.grid[equation.space], instances.grid[equation.time]
    ends = (equation.left, equation.right)
    terms = (equation.flux, equation.source or "0", *(given_at(end or "0") for end in ends))
    flux, instances = with_series(parse(equation.flux), instances)
    trees = (flux, *map(parse, terms[1:]))
    given = tuple(sorted({name for tree in trees for name in names_in(tree)} - {equation.unknown}))
    varying = {along for name in given for along in instances.coordinates_of(instances.values[name])}
    on_ring, steps = equation.is_closed_ring and not varying, (space.spacing, equation.cfl, equation.time_step or 0.0)
    initial = instances.rows(equation.initial, equation.space)
    # Viscosity takes many small steps, whose changes float32 would round away.
    frames: np.ndarray = np.empty((len(initial), time.points, space.points), dtype if on_ring else float)
    frames[:, 0] = initial

    if on_ring:
        kernel = compile_kernel(ring, (flux,), (equation.unknown,), given, frames.dtype.name)
        table, waves = _table(instances, given).astype(frames.dtype), equation.wave_range or (np.inf, -np.inf)
        if equation.warm_up is not None:
            kernel(early := frames[:, :2].copy(), table, _at_least_zero(instances, equation.warm_up), waves, steps)
            frames[:, 0] = early[:, 1]
        kernel(frames, table, np.full(len(frames), time.spacing), waves, steps)
    else:
        in_time = equation.time in varying
        table = _table(instances, given, *[equation.time] * in_time, equation.space)
        kinds = tuple(
            balance.SLOPE if isinstance(end, Slope) else balance.VALUE if end else balance.RING for end in ends
        )
        fewest = max(FEWEST_STEPS_PER_FRAME, _fewest_steps(terms, equation.time, instances))
        viscosity = _at_least_zero(instances, equation.viscosity or "0")
        kernel = compile_kernel(balance, trees, (equation.unknown,), given, "float64")
        kernel(frames, table if in_time else table[:, :, None].copy(), viscosity, kinds, (time.spacing, fewest), steps)
    return {equation.unknown: instances.as_field(frames, equation.time, equation.space)}


@solve.register(Elliptic)
def solve_elliptic(equation: Elliptic, instances: Instances) -> dict[str, Field]:
    from pipeline.equations.elliptic import Side, solve_rectangle

    coefficients = [instances.evaluate(text) for text in (equation.diffusion, equation.reaction)]
    shared = all(value.shape[1:2] in ((), (1,)) for value in coefficients)

    def by_system(value: Field) -> Float[np.ndarray, "system solution x y"]:
        full = instances.spelled_out(value, *equation.space)
        return full if shared else full.reshape(-1, 1, *full.shape[2:])

    sides = [
        Side(isinstance(end, Slope), by_system(instances.evaluate(given_at(end)))) for end in equation.sides.values()
    ]
    diffusion, reaction = (by_system(value)[:, 0] for value in coefficients)
    first, second = (instances.grid[name].spacing for name in equation.space)
    solutions = solve_rectangle(
        diffusion, reaction, by_system(instances.evaluate(equation.source)), sides, (first, second)
    )
    return {equation.unknown: instances.as_field(solutions.reshape(-1, *solutions.shape[2:]), *equation.space)}


def _fewest_steps(expressions: Sequence[str], time: str, instances: Instances) -> int:
    """Between two grid points."""
    pulsed = any(switches_with(time, parse(text)) for text in expressions)
    return -(-STEPS_FOR_PULSES // (instances.grid[time].points - 1)) if pulsed else 1


def _branch(residual: Node, unknowns: Sequence[str]) -> Node:
    """A number whose binary digits say on which side of each of the residual's poles the solution is."""
    number: Node = 0.0
    for denominator in poles_in(residual, unknowns):
        number = Call("add", (Call("multiply", (2.0, number)), Call("greater", (denominator, 0.0))))
    return number


def _names_given(expressions: Sequence[str], unknowns: Sequence[str]) -> tuple[str, ...]:
    return tuple(sorted({name for text in expressions for name in names_in(parse(text))} - set(unknowns)))


def _table(instances: Instances, expressions: Sequence[str], *along: str) -> Float[np.ndarray, "name instance *grid"]:
    table = np.empty((len(expressions), *instances.count, *(instances.grid[name].points for name in along)))
    for row, text in zip(table, expressions, strict=True):
        row[:] = instances.spelled_out(instances.evaluate(text), *along)
    return table.reshape(len(table), instances.count[0] * instances.count[1], *table.shape[3:])


def _at_least_zero(instances: Instances, expression: str) -> Float[np.ndarray, " instance"]:
    if not ((values := _table(instances, [expression])[0]) >= 0).all():
        raise InputError(f"'{expression}' must be 0 or more, but is drawn as {values.min():.3g}.")
    return values
