import math

import numpy as np
import pytest
from numba import njit

from genicon_models import InputError
from genicon_models.expressions.evaluation import evaluate
from genicon_models.expressions.parsing import POINTWISE, parse
from pipeline.equations.kernels import elementary
from pipeline.equations.kernels.options import FAST
from tests.equations import axis, solved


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
        "at(x, 0.5)",
        "choice()",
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
    equation = {"kind": "boundary_value", "unknown": "u", "residual": f"u - ({text})", "left": 0, "right": 0}
    found = solved({"x": axis(0.1, 1, 10)}, equation)
    np.testing.assert_allclose(found["u"][0, 1:-1], evaluate(parse(text), found)[1:-1], rtol=1e-9)


@pytest.mark.parametrize("periodic", [False, True])
@pytest.mark.parametrize(
    ("text", "exact"),
    [
        ("diff(f, x)", "t*cos(x)"),
        ("diff(f, x, 2)", "-t*sin(x)"),
        ("diff(f, t)", "sin(x)"),
        ("antiderivative(f, x)", "x + t*(1 - cos(x))"),
        ("integral(f, x)", "2*pi"),
        ("integral(integral(f^2, x), t)", "2*pi + pi/3"),
        ("at(f, x=sensor)", "1 + t*sin(sensor)"),
        ("at(f, t=0.3, x=2*pi)", "1"),
    ],
)
def test_calculus_matches_exact_answers(text, exact, periodic):
    grid = {"t": axis(0, 1, 5), "x": axis(0, 2 * math.pi, 200, periodic)}
    equation = {"kind": "closed_form", "solutions": {"f": "1 + t*sin(x)", "error": f"{text} - ({exact})"}}
    assert np.abs(solved(grid, equation, 9, pair={"sensor": "uniform(0, 6.28)"})["error"]).max() < 1e-4


@pytest.mark.parametrize("name", ["exp", "tanh", "sin", "cos"])
def test_the_quick_float32_functions_match_numpy(name):
    function, sizes = getattr(elementary, name), np.geomspace(1e-20, 85, 20_000)
    x = np.float32([*sizes, *-sizes, 0, 1e4, -1e4, np.nan, np.inf, -np.inf])
    quick = njit(**FAST)(lambda values: [function(value) for value in values])(x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(quick, getattr(np, name)(x.astype(float)), rtol=6e-7)
