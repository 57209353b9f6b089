import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

from pipeline.equations import elliptic
from tests.equations import axis, drawn, experiment, orders, solved

EXACT = "sin(2*x + 1)*exp(y)"
IN_X, IN_Y = {"slope": "2*cos(2*x + 1)*exp(y)"}, {"slope": EXACT}
# With the diffusion exp(x + 2y) and the reaction 1 + x.
SOURCE = f"exp(x + 2*y)*({EXACT} - 2*cos(2*x + 1)*exp(y)) + (1 + x)*{EXACT}"


@pytest.mark.parametrize(
    "sides",
    [(EXACT,) * 4, (IN_X, EXACT, EXACT, IN_Y), (IN_X, IN_X, IN_Y, IN_Y)],
    ids=["values", "mixed", "slopes"],
)
def test_second_order_on_a_manufactured_solution(sides):
    equation = {"kind": "elliptic", "unknown": "u", "diffusion": "exp(x + 2*y)", "reaction": "1 + x", "source": SOURCE}
    equation |= dict(zip(["left", "right", "bottom", "top"], sides, strict=True))
    errors = []
    for cells in (16, 32, 64):
        # Not square, and with the grid in another order than the equation's.
        found = solved({"y": axis(0, 0.5, cells + 1), "x": axis(-1, 1, 2 * cells + 1)}, equation)
        errors.append(np.abs(found["u"][0] - np.outer(np.exp(found["y"]), np.sin(2 * found["x"] + 1))).max())
    np.testing.assert_allclose(orders(errors), elliptic.ORDER, atol=0.1)


@pytest.mark.parametrize("section", ["operator", "pair"])
def test_darcy_flow_matches_a_sparse_solve(section):
    priors = {"operator": {}, "pair": {"f": "gp(1, 0.3, over=[x, y])"}}
    priors[section]["a"] = "exp(matern_gp(1, 0.3, 1.5, over=[x, y]))"
    equation = {"kind": "elliptic", "unknown": "u", "diffusion": "a", "source": "f"}
    ours = drawn(experiment(dict.fromkeys("xy", axis(0, 1, 32)), equation, simulate={"pairs": 3}, **priors))
    a = ours["a"][5] if section == "operator" else ours["a"][5, 2]

    step, same = sparse.diags([-1.0, 1.0], [0, 1], shape=(31, 32)), sparse.identity(32)
    matrix = 0
    for difference in (sparse.kron(step, same), sparse.kron(same, step)):
        matrix += 31**2 * difference.T @ sparse.diags(2 / (abs(difference) @ (1 / a.ravel()))) @ difference
    inside = np.pad(np.ones((30, 30), bool), 1).ravel()
    theirs = np.zeros(32 * 32)
    theirs[inside] = spsolve(matrix.tocsr()[inside][:, inside], ours["f"][5, 2].ravel()[inside])
    np.testing.assert_allclose(ours["u"][5, 2].ravel(), theirs, atol=1e-6 * np.abs(theirs).max())


def test_a_diffusion_that_is_not_positive_has_no_solution():
    equation = {"kind": "elliptic", "unknown": "u", "diffusion": "level + x", "source": 1}
    found = solved(dict.fromkeys("xy", axis(0, 1, 6)), equation, 12, pair={"level": "choice(-0.1, 0.1)"})
    np.testing.assert_array_equal(np.isnan(found["u"]).any(axis=(1, 2)), found["level"] < 0)
