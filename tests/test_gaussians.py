import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from genicon_models.networks.gaussians import OUTLYING, Gaussian

UNKNOWNS = 4


def normals(seed):
    random = torch.Generator().manual_seed(seed)
    return lambda *shape: torch.randn(*shape, dtype=torch.float64, generator=random)


def problem(draw, rows):
    root = draw(3, UNKNOWNS, UNKNOWNS)
    return draw(3, rows, UNKNOWNS + 1).requires_grad_(), draw(3, UNKNOWNS), root @ root.mT + torch.eye(UNKNOWNS)


def textbook(equations, prior_mean, prior_precision):
    left, right = equations[..., :-1], equations[..., -1:]
    precision = left.mT @ left + prior_precision
    return torch.linalg.solve(precision, left.mT @ right + prior_precision @ prior_mean[..., None])[..., 0], precision


@given(st.integers(0, 2**32), st.integers(1, 9))
def test_the_solution_and_its_gradients_are_the_textbook_ones(seed, rows):
    draw = normals(seed)
    (equations, *prior), truth, doubt = problem(draw, rows), draw(3, UNKNOWNS), draw(UNKNOWNS).square().diag()
    solved, (mean, precision) = Gaussian.solving(equations, *prior), textbook(equations, *prior)
    torch.testing.assert_close(solved.mean, mean)
    torch.testing.assert_close(solved.root.mT @ solved.root, precision.inverse())
    error = (truth - mean)[..., None]
    distance = (precision * (error @ error.mT + doubt)).sum(dim=(1, 2))
    distance = distance + equations[..., :-1].square().sum(dim=1) @ (blur := draw(UNKNOWNS).square())
    limit = UNKNOWNS + OUTLYING
    tempered = torch.where(distance < limit, distance, limit * (1 + (distance / limit).log()))
    ours, expected = solved.surprise(truth, doubt, blur), (tempered - precision.logdet()) / (2 * UNKNOWNS)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(loss.sum(), equations)[0] for loss in (ours, expected)))


def test_noisy_readings_count_as_more_equations():
    draw = normals(0)
    (equations, *prior), basis, readings = problem(draw, 5), draw(7, UNKNOWNS), draw(3, 7)
    weights = draw(3, 7).relu()
    more = torch.cat([basis.expand(3, -1, -1), readings[..., None]], dim=-1) * weights[..., None].sqrt()
    mean, precision = textbook(torch.cat([equations, more], dim=1), *prior)
    torch.testing.assert_close(
        Gaussian.solving(equations, *prior).given(basis, readings, weights), (mean, precision.inverse())
    )


@pytest.mark.parametrize("weight", [1e4, 1e6])
def test_very_sure_equations_leave_the_other_directions_to_the_prior(weight):
    equations = torch.tensor([[[1.0, 1.0, 0.0, 0.0, 2.0]]]) * weight
    solved = Gaussian.solving(equations, torch.zeros(1, 4).double(), torch.eye(4).double()[None])
    assert solved.mean[0].tolist() == pytest.approx([1, 1, 0, 0], abs=1e-4)
    assert solved.variances[0].tolist() == pytest.approx([0.5, 0.5, 1, 1], abs=1e-3)


def test_the_likelihood_is_best_at_the_true_spread():
    truth, nothing = normals(0)(20_000, UNKNOWNS), torch.zeros(UNKNOWNS, dtype=torch.float64)

    def surprise(spread):
        equations = torch.eye(UNKNOWNS, UNKNOWNS + 1) / spread
        return Gaussian.solving(equations, nothing, nothing.diag()).surprise(truth, nothing.diag(), nothing).mean()

    assert min((0.98, 1, 1.02), key=surprise) == 1
