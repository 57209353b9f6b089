"""A general solver and one expression, compiled together by Numba.

Numba caches only functions that live in a file, so each combination is written to a module of its own.
The module's text comes from the parsed tree alone, and holds none of the user's words.
"""

import hashlib
import importlib.util
import inspect
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from types import ModuleType

import platformdirs

from pipeline.config.expressions import TRUTH_VALUED, Call, Node

_SCALAR_FORMS = {
    "add": "{} + {}",
    "subtract": "{} - {}",
    "multiply": "{} * {}",
    "divide": "{} / {}",
    "power": "{} ** {}",
    "negative": "-{}",
    "positive": "{}",
    "less": "{} < {}",
    "less_equal": "{} <= {}",
    "greater": "{} > {}",
    "greater_equal": "{} >= {}",
    "logical_and": "{} != 0 and {} != 0",
    "logical_or": "{} != 0 or {} != 0",
    "logical_not": "{} == 0",
    "where": "{1} if {0} != 0 else {2}",
    "softplus": "np.maximum({0}, real(0)) + np.log1p(np.exp(-abs({0})))",
    "sigmoid": "real(0.5) + real(0.5) * np.tanh(real(0.5) * {})",
}

_MODULE = """\
import numpy as np
from numba import njit

from {solver} import solve
from pipeline.equations.options import FAST

real = np.{precision}


@njit(**FAST)
def function({unknowns}, given):
{body}


@njit(**FAST)
def gather(table, column):
    return ({gathered})


@njit(cache=True, **FAST)
def kernel(table, arguments):
    solve(function, gather, table, arguments)
"""


@lru_cache(maxsize=64)
def compile_kernel(
    solver: ModuleType, expression: Node, unknowns: tuple[str, ...], given: tuple[str, ...], precision: str
) -> Callable[..., None]:
    """`solver.solve` with `function(*unknowns, gather(table, column))` as the expression.

    Row i of the kernel's table holds the values of the name `given[i]`.
    """
    slots = {name: f"unknown{index}" for index, name in enumerate(unknowns)}
    signature = ", ".join(slots.values())
    slots |= {name: f"given[{index}]" for index, name in enumerate(given)}
    lines: list[str] = []
    result = _emit(expression, slots, lines)
    source = _MODULE.format(
        solver=solver.__name__,
        precision=precision,
        unknowns=signature,
        body="\n".join(f"    {line}" for line in [*lines, f"return {result}"]),
        gathered="".join(f"table[{row}, column], " for row in range(len(given))),
    )
    # Numba does not notice edits to a callee in another file, so the solver's text is part of the name.
    digest = hashlib.sha256((source + inspect.getsource(solver)).encode()).hexdigest()[:20]
    return _import(f"genicon_kernel_{digest}", source).kernel


def _emit(node: Node, slots: dict[str, str], lines: list[str]) -> str:
    """Append the statements that compute `node`, and return what holds its value."""
    if isinstance(node, str):
        return slots[node]
    if not isinstance(node, Call):
        return f"real({node!r})"
    operands: Sequence[str] = [_emit(argument, slots, lines) for argument in node.arguments]
    if node.function == "power" and node.arguments[1] in range(1, 9):
        # Products vectorise, and calls to pow do not.
        value = " * ".join([operands[0]] * int(float(str(node.arguments[1]))))
    elif node.function in _SCALAR_FORMS:
        value = _SCALAR_FORMS[node.function].format(*operands)
    else:
        value = f"np.{node.function}({', '.join(operands)})"
    lines.append(f"value{len(lines)} = " + (f"real({value})" if node.function in TRUTH_VALUED else value))
    return f"value{len(lines) - 1}"


def _import(name: str, source: str) -> ModuleType:
    folder = platformdirs.user_cache_path("genicon", ensure_exists=True)
    path = folder / f"{name}.py"
    if not path.exists():
        # Renamed into place, since several workers may arrive at once.
        with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as draft:
            draft.write(source)
        Path(draft.name).replace(path)
    spec = importlib.util.spec_from_file_location(name, path)
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
