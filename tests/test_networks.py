import numpy as np
import pytest
import torch

from genicon_models import InputError, load
from genicon_models.folder import unpack_model, write_model
from genicon_models.learning.designs import HALF_FINISHED, UNSEEN
from genicon_models.networks.critics import untrained_critic
from genicon_models.objectives.score import Objective
from genicon_models.predictor import Predictor
from genicon_models.prompts import Prompt, Question, as_pair
from pipeline.config.experiment import Training
from pipeline.config.loading import load_experiment
from tests.helpers import episodes_of, make_job, stored_pairs, train_here

NETWORKS = ["compact", "least_squares", "decoder", "encoder_decoder"]
SMALL = {"batch": 8, "width": 32, "depth": 2}


@pytest.fixture(scope="module", params=NETWORKS)
def model(request, coarse_store):
    return train_here(coarse_store, network=request.param, steps=5, **SMALL)


@pytest.mark.parametrize("kind", ["genicon", "icon"])
@pytest.mark.parametrize(
    ("store", "network"),
    [
        *((store, "compact") for store in ("poisson_store", "shock_store", "rig_store")),
        *((store, network) for store in ("coarse_store", "rig_store") for network in NETWORKS[1:]),
    ],
)
def test_every_weight_gets_a_gradient_and_bfloat16_gives_nearly_the_same_loss(request, store, network, kind):
    model, episodes = episodes_of(make_job(request.getfixturevalue(store), network=network, model=kind, **SMALL))
    episode = next(found for step in range(9) if (found := episodes.at(step, range(8))).batch.demos)
    # The weights of equations start out equal, so what decides them is reached only from the second step.
    for _ in range(1 + (network == "least_squares")):
        torch.optim.Adam(model.parameters(), lr=1e-3).step()
        (loss := Objective(model, bfloat16=False)(episode)).backward()
    assert [name for name, weights in model.named_parameters() if not weights.grad.any()] == []
    assert Objective(model, bfloat16=True)(episode).item() == pytest.approx(loss.item(), rel=0.01)


@pytest.mark.parametrize("network", NETWORKS)
def test_unseen_values_do_not_reach_the_model(coarse_store, network):
    model, episodes = episodes_of(make_job(coarse_store, network=network, **SMALL | {"batch": 64}))
    episode = episodes.at(1, range(8))

    @torch.no_grad()
    def samples():
        generated = model.generate(model.read(episode.batch), episode.noise[:, :, :1])["u"]
        return generated.baseline[:, :, None] + generated.change

    before = samples()
    for readings in episode.batch.readings.values():
        readings.values[~readings.seen[readings.design]] += 7
    begun = episode.batch.readings["u"].design[:, episode.batch.demos :] != UNSEEN
    assert begun.float().mean().item() == pytest.approx(HALF_FINISHED, abs=0.06)
    torch.testing.assert_close(samples(), before, atol=0, rtol=0)


def test_an_answer_depends_on_its_prompt_and_on_nothing_else_in_the_batch(model, coarse_store):
    pairs = stored_pairs(coarse_store, "forward", 6)
    short = {name: (x[::2], values[::2]) for name, (x, values) in pairs[0].items()}
    at = {"u": model.spec.variables["u"].grid}

    def prompt(demos, asked):
        questions = [Question(as_pair(model.spec, {"k": pair["k"]}), "forward", at) for pair in asked]
        return Prompt([as_pair(model.spec, demo) for demo in demos], questions)

    alone = model.answer([prompt([short, pairs[1]], pairs[5:])], 4, 0)[0][0].samples
    crowd = model.answer([prompt(pairs[:2], pairs[4:]), prompt([short, pairs[1]], pairs[4:])], 4, 0)
    np.testing.assert_allclose(crowd[1][1].samples, alone, atol=1e-5)
    assert min(np.abs(other.samples - alone).max() for other in (crowd[0][1], crowd[1][0])) > 1e-4
    assert alone.std(axis=0).min() > 0


@pytest.mark.parametrize("demos", [0, 1, 12])
def test_it_answers_alike_after_saving_with_any_number_of_demos(model, coarse_store, tmp_path, demos):
    *shown, last = stored_pairs(coarse_store, "forward", demos + 1)
    write_model(tmp_path, model.model, {})
    before, after = (
        each.sample(shown, {"k": last["k"]}, at=[0.3, 0.35], samples=4) for each in (model, load(tmp_path))
    )
    assert np.isfinite(before.samples).all()
    np.testing.assert_array_equal(after.samples, before.samples)


def test_the_papers_config_builds_the_networks_of_table_3(coarse_store):
    settings = load_experiment("poisson_paper").train.model_dump()
    generator = unpack_model(make_job(coarse_store, **settings).untrained)[0]
    critic = sum(weights.numel() for weights in untrained_critic(generator, 0).parameters())
    assert 3.9e6 <= min(generator.size, critic) <= max(generator.size, critic) < 4e6
    assert generator.spec.noise_width == 8 * 32


def test_a_prompt_with_too_many_points_for_tokens_is_refused(poisson_store):
    model = Predictor(*unpack_model(make_job(poisson_store, network="decoder", **SMALL).untrained))
    (pair,) = stored_pairs(poisson_store, "forward", 1)
    with pytest.raises(InputError, match="at most 8,192"):
        model.sample([pair] * 50, {"k": pair["k"]})


def test_long_prompts_get_a_smaller_batch(coarse_store, poisson_store):
    short, long = (make_job(store, network="decoder", objective="kl").plan for store in (coarse_store, poisson_store))
    assert (short.batch, long.batch) == (8, 1)


@pytest.mark.parametrize("network", ["decoder", "encoder_decoder"])
def test_a_token_per_point_learns_from_the_demos(coarse_store, network):
    icon = train_here(coarse_store, network=network, model="icon", steps=250, questions=1, learning_rate=3e-3, **SMALL)
    errors = []
    for row in range(40):
        *demos, last = stored_pairs(coarse_store, "forward", 6, row)
        errors.append([icon.sample(shown, {"k": last["k"]}).mean - last["u"][1] for shown in (demos, [])])
    with_demos, without = np.square(errors).mean(axis=(0, 2)) ** 0.5
    assert with_demos < 0.6 * without


def test_least_squares_refuses_variables_that_it_cannot_hold(shock_store):
    with pytest.raises(InputError, match="Use the compact network"):
        make_job(shock_store, network="least_squares")


@pytest.mark.parametrize(
    ("settings", "mend"),
    [
        ({"model": "icon", "objective": "kl"}, "set `objective` to score"),
        ({"lipschitz": 2}, "Set `objective` to kl"),
        ({"network": "decoder", "patches": 4}, "Leave `patches` out"),
    ],
)
def test_settings_that_contradict_each_other_are_refused(settings, mend):
    with pytest.raises(ValueError, match=mend):
        Training(**settings)
