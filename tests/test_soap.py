import io

import pytest
import pytorch_optimizer
import torch
from hypothesis import given
from hypothesis import strategies as st

from pipeline.training.soap import Soap, orthonormal_by_cholesky
from tests.helpers import flat

SHAPES = [(5, 3), (4,), (5, 3), (4, 4), (1, 6), (4,), (7,)]
SETTINGS = {"lr": 0.01, "betas": (0.9, 0.99), "weight_decay": 0.1, "precondition_frequency": 10}


def start_soap(kind, device="cpu"):
    weights = [torch.ones(shape, requires_grad=True, device=device) for shape in SHAPES]
    optimiser = kind(weights, **SETTINGS)
    if kind is pytorch_optimizer.SOAP:
        for each in weights:
            each.grad = torch.zeros_like(each)
        optimiser.step()
    return weights, optimiser


def advance(weights, optimiser, steps):
    for step in steps:
        random = torch.Generator().manual_seed(step)
        for each in weights:
            each.grad = each.detach() + torch.randn(each.shape, generator=random).cumsum(-1).to(each.device)
        optimiser.param_groups[0]["lr"] = 0.01 / (1 + step / 10)
        optimiser.step()
    return flat(weights)


def test_it_takes_the_steps_of_another_implementation():
    ours, theirs = (advance(*start_soap(kind), range(45)) for kind in (Soap, pytorch_optimizer.SOAP))
    assert (theirs - 1).abs().mean() > 0.05
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


@pytest.mark.parametrize("first", [Soap, pytorch_optimizer.SOAP])
def test_it_goes_on_from_a_saved_state(first):
    """Checkpoints of model formats 1 to 3 may hold either's."""
    (before, earlier), (after, later) = start_soap(first), start_soap(Soap)
    advance(before, earlier, range(15))
    torch.save(earlier.state_dict(), saved := io.BytesIO())
    later.load_state_dict(torch.load(io.BytesIO(saved.getvalue())))
    for old, new in zip(before, after, strict=True):
        new.data.copy_(old)
    ours, theirs = advance(after, later, range(15, 35)), advance(before, earlier, range(15, 35))
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)


@given(side=st.integers(1, 70), rank=st.integers(0, 70), decades=st.floats(0, 12), seed=st.integers(0, 99))
def test_cholesky_gives_a_qr_factorisation_whatever_the_rank(side, rank, decades, seed):
    rows = torch.randn(3, side, rank, generator=torch.Generator().manual_seed(seed))
    columns = rows * torch.logspace(0, -decades, rank) @ rows.mT
    basis = orthonormal_by_cholesky(columns)
    torch.testing.assert_close(basis.mT @ basis, torch.eye(side).expand_as(basis), atol=1e-5, rtol=0)
    assert (basis.mT @ columns).tril(-1).norm() <= 1e-5 * columns.norm()
