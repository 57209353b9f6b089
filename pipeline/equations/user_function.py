"""Calling a solver that the user wrote in Python."""

import importlib
import inspect
import random
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from genicon_models.errors import InputError, suggest
from pipeline.config.equations import PythonFunction
from pipeline.equations.instances import Instances
from pipeline.equations.priors import Field
from pipeline.runtime.code_cache import cache_folder, import_file, write_cached

GENERATOR = "rng"
# These mean that one instance has no solution. Any other error is a fault in the function.
BLOW_UPS = (ArithmeticError, np.linalg.LinAlgError)


def call_user_function(equation: PythonFunction, instances: Instances) -> dict[str, Field]:
    function = _load(equation.function, equation.digest, tuple(equation.files.items()))
    generator, count = instances.sampler("equation").random, instances.count[0] * instances.count[1]
    shared, own = _arguments(function, instances, generator)
    shapes = {name: [instances.grid[along].points for along in over] for name, over in equation.returns.items()}
    results = {name: np.full((count, *shape), np.nan) for name, shape in shapes.items()}
    with _global_seeds(generator), np.errstate(all="ignore"):
        for index in [slice(None)] if equation.batched else range(count):
            given = {name: rows[index] for name, rows in own.items()}
            try:
                # Copies, since a solver may well step its initial state in place.
                returned = function(**{name: _copied(value) for name, value in (shared | given).items()})
                for name, value in _by_name(returned, equation).items():
                    results[name][index] = _checked(name, value, results[name][index].shape)
            except (Exception, SystemExit) as error:
                cause = str(error) if isinstance(error, InputError) else _describe(error)
                if isinstance(error, BLOW_UPS) and not equation.batched:
                    instances.causes.add(f"The function raised at {cause}")
                    continue
                scalars = ", ".join(f"{name} = {value:.4g}" for name, value in given.items() if not value.ndim)
                raise InputError(cause + (f" It was called with {scalars}." if scalars else "")) from None
    return {name: instances.as_field(results[name], *over) for name, over in equation.returns.items()}


@lru_cache(maxsize=1)
def _load(reference: str, digest: str | None, files: tuple[tuple[str, bytes], ...]) -> Callable[..., Any]:
    module, _, name = reference.rpartition(":")
    folder = cache_folder() / "solvers" / str(digest)
    if files:
        write_cached(folder, dict(files))
        # Another solver's files may have the same names as this one's.
        for loaded, imported in list(sys.modules.items()):
            if str(folder.parent) in repr(getattr(imported, "__dict__", {}).get("__spec__")):
                del sys.modules[loaded]
        sys.path[:] = [str(folder), *(entry for entry in sys.path if not entry.startswith(str(folder.parent)))]
    try:
        is_file = module.endswith(".py")
        found = import_file(f"genicon_solver_{digest}", folder / module) if is_file else importlib.import_module(module)
    except (Exception, SystemExit) as error:
        mend = " Install it on every machine, or put it beside the config." if isinstance(error, ImportError) else ""
        raise InputError(f"importing {module} failed. {_describe(error)}{mend}") from None
    if not callable(function := getattr(found, name, None)):
        offered = [key for key, value in vars(found).items() if inspect.isfunction(value)]
        raise InputError(f"{module} has no function '{name}'. {suggest(name, offered)}")
    return function


def _arguments(
    function: Callable[..., Any], instances: Instances, generator: np.random.Generator
) -> tuple[dict[str, Any], dict[str, Float[np.ndarray, "instance ..."]]]:
    """Those that are the same for all instances, and those that each has of its own."""
    wanted: list[str] = []
    for name, parameter in (parameters := inspect.signature(function).parameters).items():
        if parameter.kind is parameter.VAR_KEYWORD:
            wanted += instances.values
        elif name in instances.values or name == GENERATOR:
            wanted.append(name)
        elif alike := [
            known for known in instances.values if known.casefold() == name.casefold() and known not in parameters
        ]:
            raise InputError(f"the function takes '{name}', but the config has '{alike[0]}'. Spell them alike.")
        elif parameter.default is parameter.empty and parameter.kind is not parameter.VAR_POSITIONAL:
            raise InputError(f"the function takes '{name}', which the config lacks. {suggest(name, instances.values)}")
    shared: dict[str, Any] = {}
    own = {}
    for name in wanted:
        if (value := instances.values.get(name)) is None:
            shared[name] = generator
        elif name in instances.grid or not value.ndim:
            shared[name] = value.ravel() if value.ndim else float(value)
        else:
            own[name] = instances.rows(name, *instances.coordinates_of(value))
    return shared, own


def _copied(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


@contextmanager
def _global_seeds(generator: np.random.Generator) -> Iterator[None]:
    """So that a function which uses the global generators is repeatable too."""
    before, seed = (np.random.get_state(), random.getstate()), generator.integers(2**32, size=4)  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed.tobytes())
    try:
        yield
    finally:
        np.random.set_state(before[0])  # noqa: NPY002
        random.setstate(before[1])


def _by_name(returned: Any, equation: PythonFunction) -> dict[str, Any]:
    names = list(equation.returns)
    if isinstance(returned, Mapping):
        if set(names) <= set(returned):
            return {name: returned[name] for name in names}
    elif len(names) == 1:
        return {names[0]: returned}
    elif isinstance(returned, tuple | list) and len(returned) == len(names):
        return dict(zip(names, returned, strict=True))
    raise InputError(f"the function must return {', '.join(names)}, as a dict or a tuple, not {returned!r:.60}.")


def _checked(name: str, value: Any, shape: tuple[int, ...]) -> Float[np.ndarray, "..."]:
    array = np.asarray(value, dtype=object if isinstance(value, list | tuple) else None)
    array = np.array(array.tolist()) if array.dtype == object and array.shape == shape else array
    if array.dtype.kind not in "biuf":
        raise InputError(f"the function must return real numbers of shape {shape} for {name}, not {value!r:.60}.")
    # One NaN is enough to say that there is no solution.
    if array.shape != shape and (array.ndim or np.isfinite(array)):
        raise InputError(
            f"the function returned {name} with shape {array.shape}, but `returns` asks for {shape}. "
            "Where there is no solution, return NaN."
        )
    return array


def _describe(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename.startswith(str(cache_folder() / "solvers"))] or frames
    place = f"{Path(own[-1].filename).name}, line {own[-1].lineno}: " if own and "<" not in own[-1].filename else ""
    return f"{place}{type(error).__name__}: {str(error).rstrip('.')}."
