import pytest
import torch

from genicon_models.learning.methods import cosine_decay
from genicon_models.objectives.kl import divergence, gradient_penalty
from pipeline.training.loop import Rank
from tests.helpers import flat, make_job, process_group


def test_the_best_critic_gives_the_kl_divergence_and_any_other_less():
    generated = torch.special.ndtri((torch.arange(200_000, dtype=torch.float64) + 0.5) / 200_000)
    real = generated + 0.6

    def bound(slope, offset):
        return divergence(*(slope * values + offset for values in (real, generated))).item()

    # One plus the logarithm of the ratio of the two normal densities.
    assert bound(0.6, 1 - 0.18) == pytest.approx(0.6**2 / 2, rel=1e-3)
    assert max(bound(0.4, 0.82), bound(0.8, 0.82), bound(0.6, 0.6), bound(0.6, 1.0)) < 0.17


def test_a_wild_score_leaves_the_loss_and_its_gradient_finite():
    generated = torch.tensor([0.0, 500.0], requires_grad=True)
    divergence(torch.zeros(2), generated).backward()
    assert -1e7 < generated.grad[1] < generated.grad[0] < 0


@pytest.mark.parametrize("cells", [5, 50])
@pytest.mark.parametrize(("slope", "penalty"), [(0.5, 0), (2, 0), (6, 8)])
def test_the_penalty_is_one_sided_and_the_same_on_any_grid(cells, slope, penalty):
    answers, known = torch.zeros(3, 2, 1, cells), torch.ones(3, 2, cells, dtype=torch.bool)
    found = gradient_penalty(lambda shown: slope * shown.mean(dim=-1), answers, known, lipschitz=2.0)
    assert found.item() == pytest.approx(penalty, abs=1e-5)


def test_the_schedule_warms_up_over_one_percent_and_then_follows_a_cosine():
    shares = [cosine_decay(0, progress) for progress in (0.0, 0.005, 0.01, 0.505, 1.0)]
    assert shares == pytest.approx([0, 0.5, 1, 0.5, 0])


@pytest.mark.parametrize("network", ["compact", "least_squares", "decoder", "encoder_decoder"])
def test_any_network_trains_as_table_4_says(rig_store, tmp_path, network):
    job = make_job(rig_store, network=network, objective="kl", steps=3, batch=2, width=32, depth=1, questions=1)
    with process_group(tmp_path):
        rank = Rank(job, torch.device("cpu"))
        before = [flat(learner.weights) for learner in rank.team.learners]
        rank.train(lambda tick: None, lambda: None)
    for learner, start, updates, betas in zip(rank.team.learners, before, (15, 3), ((0, 0.9), (0.5, 0.9)), strict=True):
        optimiser = learner.optimiser
        assert (type(optimiser), optimiser.param_groups[0]["betas"]) == (torch.optim.AdamW, betas)
        assert {int(state["step"]) for state in optimiser.state.values()} == {updates}
        assert len(optimiser.state) == len(list(learner.weights))
        assert (flat(learner.weights) != start).float().mean() > 0.5
