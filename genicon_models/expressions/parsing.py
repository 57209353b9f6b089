"""The expression language of configs, parsed into a small tree. Text is never passed to `eval`."""

import ast
import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from keyword import iskeyword
from operator import add, mul, neg, pos, sub, truediv
from typing import Any

from genicon_models.errors import InputError, suggest

MAX_LENGTH = 2000
MAX_DEPTH = 100

# Each function's parameters. Pointwise ones are NumPy's functions of the same name, but for the last two.
_ONE_ARGUMENT = "sin cos tan arctan sinh cosh tanh exp log sqrt abs sign floor softplus sigmoid"
POINTWISE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_ONE_ARGUMENT.split(), ("value",)),
    "minimum": ("first", "second"),
    "maximum": ("first", "second"),
    "mod": ("value", "period"),
    "where": ("condition", "then", "otherwise"),
}
REDUCTIONS = dict.fromkeys(["max", "min", "mean"], ("value",))
CALCULUS = {
    "diff": ("value", "coordinate", "order"),
    "integral": ("value", "coordinate"),
    "antiderivative": ("value", "coordinate"),
    "at": ("value", "coordinate", "position"),
}
SCALAR_PRIORS = {
    "uniform": ("low", "high", "over"),
    "normal": ("mean", "std", "over"),
    "log_uniform": ("low", "high", "over"),
    "log_normal": ("mu", "sigma", "over"),
}
FIELD_PRIORS = {
    "gp": ("sigma", "length", "over"),
    "periodic_gp": ("sigma", "length", "over"),
    "matern_gp": ("sigma", "length", "nu", "over"),
}
PRIORS = {**SCALAR_PRIORS, **FIELD_PRIORS, "choice": ("first", "second", "...")}
FUNCTIONS = {**POINTWISE, **REDUCTIONS, **CALCULUS, **PRIORS, "fixed": ("value",)}
_OPTIONAL = {"over", "order"}

_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
    ast.Lt: "less",
    ast.LtE: "less_equal",
    ast.Gt: "greater",
    ast.GtE: "greater_equal",
    ast.And: "logical_and",
    ast.Or: "logical_or",
    ast.Not: "logical_not",
}
TRUTH_VALUED = {name for name in _OPERATORS.values() if name.startswith(("less", "greater", "logical"))}
_ARITHMETIC: dict[str, Any] = {
    **{"add": add, "subtract": sub, "multiply": mul, "divide": truediv},
    **{"power": math.pow, "negative": neg, "positive": pos},
    **{"sqrt": math.sqrt, "exp": math.exp, "log": math.log},
}
_GENTLE = {*_ARITHMETIC, "sin", "cos"} - {"exp"}
_OTHER_NAMES = {"ln": "log", "atan": "arctan", "fabs": "abs", "if": "where", "heaviside": "where", "step": "where"}


@dataclass(frozen=True)
class Call:
    """A function or an operator, which goes by its NumPy name. `over` holds the coordinates of a prior."""

    function: str
    arguments: tuple["Node", ...]
    over: tuple[str, ...] = ()


Node = float | str | Call


@lru_cache(maxsize=1024)
def parse(text: str) -> Node:
    """The tree of an expression. Both `^` and `**` raise to a power."""
    if len(text) > MAX_LENGTH:
        raise InputError(f"an expression may have {MAX_LENGTH} characters; name its parts separately.")
    if "'" in text or re.search(r"(?<![<>])=[^()]*$", text):
        raise InputError(f"{text}: write derivatives as u_x and u_xx, and move all terms to one side, with no =.")
    plain = " ".join(text.replace("^", "**").replace("−", "-").replace("–", "-").split())
    try:
        return _convert(ast.parse(plain, mode="eval").body, depth=0)
    except SyntaxError, OverflowError, RecursionError:
        raise InputError(f"'{text}' is not an expression. {_mend(text)}") from None


def _mend(text: str) -> str:
    if text.count("(") > text.count(")"):
        return "Check its brackets. Inside { }, put quotes around an expression that has a comma."
    if words := [word for word in re.findall(r"\w+", text) if iskeyword(word) and word not in ("and", "or", "not")]:
        return f"'{words[0]}' is a reserved word. Choose another name, or for a condition use where()."
    return "Check its brackets, and write products with *, as in 2*x."


def walk(node: Node) -> Iterator[Node]:
    yield node
    if isinstance(node, Call):
        for argument in node.arguments:
            yield from walk(argument)


def names_in(node: Node) -> list[str]:
    return sorted({part for part in walk(node) if isinstance(part, str)})


def functions_in(node: Node) -> set[str]:
    return {part.function for part in walk(node) if isinstance(part, Call)}


def is_condition(node: Node) -> bool:
    return isinstance(node, Call) and node.function in TRUTH_VALUED


def switches_with(name: str, node: Node) -> bool:
    """Whether the expression may be a short pulse in `name`, which a sine or a polynomial cannot be."""
    return any(
        isinstance(part, Call) and part.function not in _GENTLE and name in names_in(part) for part in walk(node)
    )


def poles_in(node: Node, unknowns: Collection[str]) -> list[Node]:
    """The denominators that depend on `unknowns`."""
    calls = [part for part in walk(node) if isinstance(part, Call)]
    found = [call.arguments[1] for call in calls if call.function == "divide"]
    found += [
        call.arguments[0]
        for call in calls
        if call.function == "power" and "negative" in functions_in(call.arguments[1])
    ]
    return [part for part in found if set(names_in(part)) & set(unknowns)]


def number_of(node: Node) -> float:
    """The value of an expression of numbers alone, such as 2*pi."""
    if isinstance(node, float):
        return node
    if isinstance(node, str) or node.function not in _ARITHMETIC:
        raise InputError("write a number here, or arithmetic on numbers and pi.")
    try:
        return _ARITHMETIC[node.function](*map(number_of, node.arguments))
    except (ArithmeticError, ValueError) as error:
        raise InputError(str(error)) from None


def draws_each_point(node: Node) -> bool:
    return any(isinstance(part, Call) and part.function in SCALAR_PRIORS and part.over for part in walk(node))


def _convert(source: ast.expr, depth: int) -> Node:
    if depth > MAX_DEPTH:
        raise InputError(f"an expression may nest {MAX_DEPTH} deep; name its parts separately.")

    def call(operator: ast.AST, *operands: ast.expr) -> Call:
        if type(operator) not in _OPERATORS:
            raise InputError(f"'{ast.unparse(source)}' has an operator other than + - * / ^ < <= > >=.")
        return Call(_OPERATORS[type(operator)], tuple(_convert(part, depth + 1) for part in operands))

    match source:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id=name):
            return math.pi if name == "pi" else name
        case ast.UnaryOp(op=operator, operand=operand):
            return call(operator, operand)
        case ast.BinOp(op=operator, left=left, right=right):
            return call(operator, left, right)
        case ast.BoolOp(op=operator, values=values):
            return _joined(_OPERATORS[type(operator)], [_convert(part, depth + 1) for part in values])
        case ast.Compare(left=left, ops=operators, comparators=rights):
            links = zip(operators, [left, *rights], rights, strict=False)
            return _joined("logical_and", [call(*link) for link in links])
        case ast.Call(func=ast.Name(id=function)):
            return _function_call(function, source, depth + 1)
    raise InputError(f"'{ast.unparse(source)}' is not allowed. Use numbers, names, arithmetic and functions.")


def _joined(function: str, parts: list[Node]) -> Node:
    return reduce(lambda first, second: Call(function, (first, second)), parts)


def _function_call(function: str, call: ast.Call, depth: int) -> Node:
    if function not in FUNCTIONS:
        mend = suggest(_OTHER_NAMES.get(function, function), FUNCTIONS)
        raise InputError(f"there is no function '{function}'. For a product, write {function}*(...). {mend}")
    if function in ("max", "min") and len(call.args) == 2:
        raise InputError(f"{function}() is over all points of one function. Of two values, take {function}imum(a, b).")
    if function == "choice" and call.args and not call.keywords:
        return Call(function, tuple(_convert(part, depth) for part in call.args))
    if function == "at":
        if len(call.args) != 1 or not call.keywords:
            raise InputError(f"'{ast.unparse(call)}' should read at(u, x=0.5).")
        found = _convert(call.args[0], depth)
        for keyword in call.keywords:
            found = Call(function, (found, str(keyword.arg), _convert(keyword.value, depth)))
        return found
    given = _arguments(function, call)
    over = given.pop("over", ast.List([]))
    coordinates = over.elts if isinstance(over, ast.List | ast.Tuple) else [over]
    arguments = tuple(_convert(part, depth) for part in given.values())
    return arguments[0] if function == "fixed" else Call(function, arguments, tuple(map(ast.unparse, coordinates)))


def _arguments(function: str, call: ast.Call) -> dict[str, ast.expr]:
    """The call's arguments, in the order of the function's parameters."""
    parameters = FUNCTIONS[function]
    given = dict(zip(parameters, call.args, strict=False)) | {str(k.arg): k.value for k in call.keywords}
    each_once = len(given) == len(call.args) + len(call.keywords)
    if not (each_once and set(parameters) - _OPTIONAL <= set(given) <= set(parameters)):
        shown = [name for name in parameters if name not in _OPTIONAL or name in given]
        raise InputError(f"'{ast.unparse(call)}' should read {function}({', '.join(shown)}).")
    return {name: given[name] for name in parameters if name in given}
