import math
from dataclasses import replace
from itertools import product

import pytest
import torch
import torch.multiprocessing

from benchmarks.poisson_posterior import compare
from genicon_models.learning import methods
from pipeline.runtime.cluster import Capacity
from pipeline.runtime.errors import StageFailedError
from pipeline.training import loop
from pipeline.training.checkpoints import Checkpoints
from pipeline.training.crew import fit_workers
from pipeline.training.loop import Rank
from tests.helpers import flat, make_job, process_group, train_here

CPU = torch.device("cpu")
SMALL = {"batch": 16, "width": 32, "depth": 2}
RESUMED_AT = 3
METHODS = {
    "compact": {},
    "least_squares": {"network": "least_squares"},
    "compact_kl": {"objective": "kl"},
    "decoder_kl": {"network": "decoder", "objective": "kl", "batch": 4, "depth": 1, "demos": 1, "questions": 1},
    "encoder_decoder": {"network": "encoder_decoder", "model": "icon", "batch": 4, "depth": 1, "demos": 1},
}


def all_weights(rank):
    return [weights for learner in rank.team.learners for weights in learner.weights]


def train_as_rank(rank, world, jobs, folder):
    torch.set_num_threads(1)
    # So that the few steps after a checkpoint include new eigenbases.
    methods.COMPACT.options["precondition_frequency"] = 5
    loop.TICK_SECONDS, loop.CHECKPOINT_SECONDS = 0, (0, 0)
    budgets = {"first": {"steps": 1}, "timed": {"steps": None, "minutes": 0.01}, "later": {"steps": 6}}

    def train(job, checkpoints, resume):
        worker, losses = Rank(job, CPU, checkpoints.latest() if resume else None), []
        before = {"start": flat(all_weights(worker)), "first_step": worker.tick.step}

        def on_checkpoint():
            if job.plan.steps == 6 and worker.tick.step == RESUMED_AT and (files := worker.save()):
                checkpoints.save(files)

        worker.train(lambda tick: losses.append(tick.loss), on_checkpoint)
        return before | {
            "weights": flat(all_weights(worker)),
            "gradient": flat(weights.grad for weights in all_weights(worker)),
            "tick": vars(worker.tick) | {"loss": sum(losses) / len(losses)},
        }

    with process_group(folder, rank, world):
        results = {}
        for (method, job), (name, budget) in product(jobs.items(), (budgets | {"resumed": budgets["later"]}).items()):
            budgeted = replace(job, plan=replace(job.plan, **budget))
            results[method, name] = train(budgeted, Checkpoints(f"{folder}/{method}"), name == "resumed")
        torch.save(results, folder / f"{rank}.pt")


@pytest.fixture(scope="module")
def jobs(poisson_store, coarse_store):
    return {
        method: make_job(coarse_store if "decoder" in method else poisson_store, steps=30, **SMALL | settings)
        for method, settings in METHODS.items()
    }


@pytest.fixture(scope="module")
def by_world(jobs, tmp_path_factory):
    results = {}
    for world in (1, 2, 3):
        folder = tmp_path_factory.mktemp("ranks")
        torch.multiprocessing.spawn(train_as_rank, (world, jobs, folder), nprocs=world)
        results[world] = [torch.load(folder / f"{rank}.pt") for rank in range(world)]
    return results


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("world", [2, 3])
def test_several_workers_take_the_same_step_as_one(by_world, world, method):
    one, several = (by_world[count][0][method, "first"] for count in (1, world))
    torch.testing.assert_close(several["gradient"], one["gradient"], atol=1e-7, rtol=1e-4)
    one, several = (by_world[count][0][method, "later"] for count in (1, world))
    assert several["tick"]["loss"] == pytest.approx(one["tick"]["loss"], rel=1e-4)
    assert (several["weights"] - one["weights"]).norm() < 0.01 * (one["weights"] - one["start"]).norm()


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("world", [2, 3])
@pytest.mark.parametrize("budget", ["later", "timed"])
def test_ranks_stop_together_with_equal_weights(by_world, world, budget, method):
    first, *others = (rank[method, budget] for rank in by_world[world])
    for other in others:
        assert other["tick"] == first["tick"]
        assert torch.equal(other["weights"], first["weights"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("world", [1, 2, 3])
def test_resuming_gives_the_weights_of_an_unbroken_run(by_world, world, method):
    results = by_world[world][0]
    assert results[method, "resumed"]["first_step"] == RESUMED_AT
    assert torch.equal(results[method, "resumed"]["weights"], results[method, "later"]["weights"])


def test_a_loss_that_is_not_finite_stops_before_any_checkpoint(poisson_store, tmp_path):
    with process_group(tmp_path):
        rank = Rank(make_job(poisson_store, steps=30, **SMALL), CPU)

        def poison(tick):
            rank.model.embed.bias.data.fill_(math.nan)

        with pytest.raises(StageFailedError, match="diverged"):
            rank.train(poison, lambda: pytest.fail("a checkpoint was written"))


@pytest.mark.parametrize(
    ("capacity", "wanted", "on_gpus", "expected"),
    [
        (Capacity((2,), 0), 8, False, (2, 1)),
        (Capacity((2,), 0), 1, False, (1, 2)),
        (Capacity((3, 3), 0), 3, False, (3, 1)),
        (Capacity((64,), 0), None, False, (8, 4)),
        (Capacity((0, 16, 16), 4), 8, True, (4, 1)),
    ],
)
def test_no_more_workers_are_asked_for_than_fit(capacity, wanted, on_gpus, expected):
    workers = fit_workers(capacity, wanted, on_gpus, None)
    assert (workers.count, workers.threads) == expected


def test_a_short_training_comes_near_the_exact_posterior(poisson_model):
    result = compare(poisson_model, prompts=100, seed=1, samples=256)
    assert 1 < result.crps_ratio < 1.05
    assert result.spread == pytest.approx(result.exact_spread, rel=0.1)
    assert result.exact_spread == pytest.approx(0.109, abs=0.001)


def test_more_demos_than_in_training_do_no_harm(poisson_model):
    def crps(demos):
        result = compare(poisson_model, prompts=60, seed=1, demos=demos, samples=256)
        return result.crps_ratio * result.exact_spread

    assert max(crps(40), crps(200)) < crps(5)


def test_icon_learns_the_posterior_mean(poisson_store):
    icon = train_here(poisson_store, model="icon", steps=400, batch=64, width=32, depth=2, learning_rate=1e-2)
    # The CRPS of the exact mean alone is √2 times the posterior's, where that is normal.
    assert compare(icon, prompts=100, seed=1).crps_ratio == pytest.approx(math.sqrt(2), rel=0.04)


@pytest.mark.parametrize(
    ("settings", "brief"),
    [
        ({}, False),
        ({"minutes": 1}, True),
        ({"steps": 1000}, True),
        ({"steps": 1000, "batch": 512}, False),
        ({"steps": 4000, "batch": 8}, False),
        ({"steps": 500, "width": 256}, False),
        ({"steps": 500, "objective": "kl"}, False),
        ({"steps": 200, "network": "decoder"}, False),
    ],
)
def test_only_a_short_budget_is_brief(coarse_store, settings, brief):
    assert make_job(coarse_store, **settings).plan.is_brief(on_gpus=False) == brief


def test_the_linear_start_is_near_the_exact_posterior_of_a_linear_problem(poisson_store):
    result = compare(train_here(poisson_store, network="least_squares", steps=1), prompts=60, seed=1, samples=256)
    assert 1 < result.crps_ratio < 1.06
    assert result.spread == pytest.approx(result.exact_spread, rel=0.1)
