import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from genicon_models.networks.sharing import Sharing
from genicon_models.spec import OPERATOR_NOISE


@given(st.integers(0, 2**32), st.lists(st.integers(1, 7), min_size=1, max_size=3))
def test_each_answers_own_noise_stays_standard_normal(seed, ranks):
    torch.manual_seed(seed)
    sharing, width = Sharing(3, 8, ranks), OPERATOR_NOISE + sum(ranks)
    torch.nn.init.normal_(sharing.out.weight)
    mixed = sharing.mixed(torch.eye(width)[None, None], *sharing(torch.randn(1, 1, 3)))[0, 0, :, OPERATOR_NOISE:]
    torch.testing.assert_close(mixed.T @ mixed, torch.eye(sum(ranks)), atol=1e-4, rtol=0)


@pytest.mark.parametrize(("correlation", "resolved"), [(0.1, 1.0), (0.8, 1.0), (0.5, 0.6)])
def test_it_learns_how_much_two_questions_share_and_with_which_sign(correlation, resolved):
    torch.manual_seed(0)
    sharing, signs = Sharing(1, 8, [1]), torch.tensor([1.0, -1.0]).view(1, 2, 1)
    optimiser = torch.optim.Adam(sharing.parameters(), lr=0.01)
    errors = correlation**0.5 * signs * torch.randn(4000, 1, 1) + (1 - correlation) ** 0.5 * torch.randn(4000, 2, 1)
    shown = resolved * errors + (resolved * (1 - resolved)) ** 0.5 * torch.randn_like(errors)
    for _ in range(120):
        optimiser.zero_grad()
        sharing.loss(
            sharing(signs)[1].expand(len(shown), -1, -1, -1), shown, torch.full_like(shown, resolved)
        ).backward()
        optimiser.step()
    first, second = sharing(signs)[1][0, :, 0]
    assert (first @ second).item() == pytest.approx(-correlation, abs=0.05)
