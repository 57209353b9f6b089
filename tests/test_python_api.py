"""What the Python API does for speed changes no answer."""

import pickle

import numpy as np
import pytest
import torch

from genicon_models import InputError, load, predictor
from tests.helpers import stored_pairs


@pytest.fixture(scope="module")
def model():
    return load("pretrained:poisson_noisy")


@pytest.fixture(scope="module")
def prompts(poisson_store):
    """With different numbers of demos. The last is in the wrong units."""
    pairs = [stored_pairs(poisson_store, "forward", 2 + row % 3, row) for row in range(6)]
    x, k = pairs[-1][-1]["k"]
    return [(demos, {"k": last["k"]}) for *demos, last in pairs] + [(pairs[-1][:-1], {"k": (x, 1000 * k)})]


def test_many_prompts_get_the_answers_of_each_alone(model, prompts):
    together = model.sample_many(iter(prompts), [0.1, 0.55], samples=32, seed=3)
    for prompt, found in zip(prompts, together, strict=True):
        alone = model.sample(*prompt, [0.1, 0.55], samples=32, seed=3)
        np.testing.assert_allclose(found.samples, alone.samples, rtol=1e-3, atol=1e-5)
        assert found.reason == alone.reason
    assert [found.trusted for found in together] == [True] * 6 + [False]
    assert model.sample_many([]) == []


def test_a_bad_prompt_among_many_is_named(model, prompts):
    with pytest.raises(InputError, match=r"prompts\[1\]: the model has no variable 'q'"):
        model.sample_many([prompts[0], ([], {"q": 1.0})])
    with pytest.raises(InputError, match=r"as \(demos, question\)"):
        model.sample_many(prompts[0])


def test_the_trust_check_runs_once_when_it_is_read_and_on_the_values_as_they_were(model, prompts, monkeypatch):
    calls, check = [], predictor.reasons_to_doubt
    monkeypatch.setattr(predictor, "reasons_to_doubt", lambda *given: calls.append(1) or check(*given))
    demos, (x, k) = prompts[-1][0], prompts[-1][1]["k"]
    prediction = model.sample(demos, {"k": (x, values := k.copy())})
    values /= 1000
    assert not calls
    assert "k is far outside" in pickle.loads(pickle.dumps(prediction)).reason
    assert (prediction.trusted, len(calls)) == (False, 1)


@pytest.mark.parametrize("device", ["cpu", *["cuda"] * torch.cuda.is_available()])
def test_a_program_that_allows_fewer_digits_changes_no_sample(prompts, device):
    model, during = load("pretrained:poisson_noisy", device), []
    expected = model.sample(*prompts[0]).samples
    model.model.head.register_forward_hook(lambda *_: during.append(torch.backends.cuda.matmul.fp32_precision))
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast(device, torch.bfloat16):
            np.testing.assert_array_equal(model.sample(*prompts[0]).samples, expected)
        assert (during, torch.get_float32_matmul_precision()) == (["ieee"], "medium")
    finally:
        torch.set_float32_matmul_precision("highest")
