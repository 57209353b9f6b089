"""A general solver and a config's expressions, compiled together by Numba.

Each combination becomes a module of its own. Its text comes from the parsed trees alone, and holds none of the
user's words.
"""

import hashlib
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from types import ModuleType

from genicon_models.expressions.parsing import TRUTH_VALUED, Call, Node
from pipeline.runtime.code_cache import cache_folder, import_file, write_cached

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
    "sigmoid": "real(1) / (real(1) + elementary.exp(-{}))",
    **{name: f"elementary.{name}({{}})" for name in ("exp", "tanh", "sin", "cos")},
}

_MODULE = """\
import numpy as np
from numba import njit

from {solver} import solve
from pipeline.equations.kernels import elementary
from pipeline.equations.kernels.options import FAST

real = np.{precision}


@njit(forceinline=True, **FAST)
def function(unknown, given):
{body}


@njit(forceinline=True, **FAST)
def gather(table, column):
    return ({gathered})


@njit(cache=True, **FAST)
def kernel(arguments):
    solve(function, gather, arguments)
"""


@lru_cache(maxsize=64)
def compile_kernel(
    solver: ModuleType, expressions: tuple[Node, ...], unknowns: tuple[str, ...], given: tuple[str, ...], precision: str
) -> Callable[..., None]:
    """`solver.solve`, to be called with its `arguments`.

    It gets `function(unknown, given)`, which takes the values of those names and returns the expressions', and
    `gather(table, column)`, which takes a column of the given values as a tuple.
    """
    slots = {name: f"unknown[{index}]" for index, name in enumerate(unknowns)}
    slots |= {name: f"given[{index}]" for index, name in enumerate(given)}
    lines: list[str] = []
    results = [_emit(tree, slots, lines) for tree in expressions]
    # One type for all results, that of the unknown, so that a loop can index them.
    returned = "".join(f"type(unknown[0])({result}), " for result in results)
    source = _MODULE.format(
        solver=solver.__name__,
        precision=precision,
        body="\n".join(f"    {line}" for line in [*lines, f"return ({returned})"]),
        gathered="".join(f"table[{row}, column], " for row in range(len(given))),
    ).encode()
    # Numba does not notice edits to a callee in another file, so the solvers' text is part of the name.
    solvers = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    name = f"genicon_kernel_{hashlib.sha256(source + solvers).hexdigest()[:20]}"
    write_cached(cache_folder(), {f"{name}.py": source})
    kernel = import_file(name, cache_folder() / f"{name}.py").kernel
    return lambda *arguments: kernel(arguments)


def _emit(node: Node, slots: dict[str, str], lines: list[str]) -> str:
    """Append the statements that compute `node`, and return what holds its value."""
    if isinstance(node, str):
        return slots[node]
    if not isinstance(node, Call):
        return f"real({node!r})"
    operands: Sequence[str] = [_emit(argument, slots, lines) for argument in node.arguments]
    if node.function == "series":
        # Clenshaw's recurrence.
        position, first, *terms = operands
        last = before = "real(0)"
        for term in reversed(terms):
            lines.append(f"value{len(lines)} = ({term} - {before}) + real(2) * {position} * {last}")
            last, before = f"value{len(lines) - 1}", last
        value = f"({first} - {before}) + {position} * {last}"
    elif node.function == "power" and node.arguments[1] in range(1, 9):
        # Products vectorise, and calls to pow do not.
        value = " * ".join([operands[0]] * int(float(str(node.arguments[1]))))
    elif node.function in _SCALAR_FORMS:
        value = _SCALAR_FORMS[node.function].format(*operands)
    else:
        value = f"np.{node.function}({', '.join(operands)})"
    lines.append(f"value{len(lines)} = " + (f"real({value})" if node.function in TRUTH_VALUED else value))
    return f"value{len(lines) - 1}"
