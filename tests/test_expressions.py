import math

import numpy as np
import pytest

from genicon_models import InputError
from pipeline.config.expressions import POINTWISE, parse
from pipeline.config.problem import Axis, BoundaryValue
from pipeline.equations.evaluation import evaluate
from pipeline.equations.solvers import Instances, solve


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -9),
        ("2*x^2 + 1", 19),
        ("2**-1", 0.5),
        ("1 − x", -2),
        ("cos(pi)", -1),
        ("softplus(x)", math.log(1 + math.exp(3))),
        ("softplus(1000)", 1000),
        ("sigmoid(x)", 1 / (1 + math.exp(-3))),
        ("(x > 1) + (x > 2)", 2),
        ("1 < x < 2", 0),
        ("where(x > 1 and not x > 4, 5, 6)", 5),
        ("maximum(second=x, first=4)", 4),
    ],
)
def test_values(text, expected):
    assert evaluate(parse(text), {"x": np.array(3.0)}) == pytest.approx(expected)


@pytest.mark.parametrize(
    "text",
    [
        "__import__('os')",
        "x.real",
        "x[0]",
        "lambda: 1",
        "'text'",
        "x % 2",
        "2x",
        "",
        "sin()",
        "max(1, 2)",
        "normal(0, mean=1)",
        "1" + "+1" * 500,
        "x" * 3000,
    ],
)
def test_anything_else_is_refused(text):
    with pytest.raises(InputError):
        parse(text)


def test_compiled_expressions_agree_with_numpy():
    """Solving u = expression in the interior makes the compiled kernel evaluate it."""
    calls = [f"{name}({', '.join(['x', '0.5', 'x^3'][: len(parameters)])})" for name, parameters in POINTWISE.items()]
    text = " + ".join([*calls, "x^1.5", "x^-2", "(0.3 < x <= 0.6 or not x >= 0.2)", "-x/+2"])
    axis = Axis.model_validate({"from": 0.1, "to": 1, "points": 10})
    values = {"x": np.reshape(axis.values, (1, 1, -1))}
    equation = BoundaryValue(kind="boundary_value", unknown="u", residual=f"u - ({text})", left=0, right=0)
    solved = solve(equation, Instances((1, 1), {"x": axis}, values))
    np.testing.assert_allclose(solved[..., 1:-1], evaluate(parse(text), values)[..., 1:-1], rtol=1e-9)
