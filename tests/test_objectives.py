import numpy as np
import pytest
import scoringrules
import torch

from genicon_models.objectives.score import crps_and_energy, sample_score, squared_error
from genicon_models.spec import OPERATOR_NOISE
from tests.helpers import episodes_of, make_job


def energy_score(errors):
    return crps_and_energy(errors)[1]


def test_the_score_has_the_right_gradient():
    errors = torch.randn(2, 3, 4, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert torch.autograd.gradcheck(sample_score, errors.requires_grad_())


def test_the_scores_of_one_question_are_the_fair_estimators():
    errors = torch.randn(5, 1, 4, 7, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    expected = scoringrules.es_ensemble(np.zeros((5, 7)), errors[:, 0].numpy(), estimator="fair")
    np.testing.assert_allclose(energy_score(errors), expected, rtol=1e-9)
    pointwise = scoringrules.crps_ensemble(np.zeros((5, 7)), errors[:, 0].mT.numpy(), estimator="fair")
    np.testing.assert_allclose(crps_and_energy(errors)[0], pointwise.sum(axis=1) / 7**0.5, rtol=1e-9)


@pytest.mark.parametrize("score", [energy_score, sample_score])
def test_the_true_law_is_preferred_even_to_one_with_the_right_marginals(score):
    noise = torch.randn(200_000, 3, 5, 1, generator=torch.Generator().manual_seed(0))
    shared = noise[:, :1].expand_as(noise)
    truth, right = shared[:, :, :1], shared[:, :, 1:]
    best = score(right - truth).mean()
    for wrong in (right + 0.3, right * 0.7, right * 1.4, noise[:, :, 1:]):
        assert score(wrong - truth).mean() > best + 0.005


def test_squared_error_is_least_at_the_mean_and_not_the_median():
    truths = torch.tensor([0.0, 0.0, 3.0]).view(3, 1, 1, 1)
    assert squared_error(1 - truths).mean() < min(squared_error(guess - truths).mean() for guess in (0, 0.9, 1.1))


def test_questions_share_only_the_operators_noise(poisson_store):
    noise = episodes_of(make_job(poisson_store, batch=8))[1].at(0, range(8)).noise
    assert (noise[:, 0] == noise[:, 1]).all(dim=(0, 1)).tolist() == [
        index < OPERATOR_NOISE for index in range(noise.shape[-1])
    ]
