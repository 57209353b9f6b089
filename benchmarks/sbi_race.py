"""Time to a CRPS ratio of 1.05 on `poisson_noisy`, beside neural posterior estimation in `sbi`.

Each is timed in this process after its imports, from simulating to a trained network. Scoring is not counted. Each
has a few settings, and its best counts. `sbi` is timed twice: on the same task, where it has the pairs alone and
samples the answer's principal components; and knowing the equation, where it infers u0 and u1 for the solver.
"""

import contextlib
import io
import math
import statistics
import tempfile
import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from jaxtyping import Float
from sbi.inference import NPE
from sbi.neural_nets import posterior_nn
from sbi.neural_nets.embedding_nets import FCEmbedding, PermutationInvariantEmbedding
from torch import Tensor, nn

from benchmarks.jobs import job_of
from benchmarks.poisson_posterior import GRID, SEEN, SIGMA, compare, draw_sources, zero_boundary_solutions
from benchmarks.timing import show
from genicon_models.prediction import Prediction
from genicon_models.predictor import Predictor
from pipeline.config.loading import load_experiment
from pipeline.stages.simulation import simulate
from pipeline.training.loop import Rank

GOAL, DEMOS, X = 1.05, 5, GRID[SEEN]
# They hold all but a millionth of the variance of u.
COMPONENTS = 4
SEEDS, GIVEN_UP_SECONDS = (1, 2, 3), 60
# Simulations, batch, rate and density.
SBI_SETTINGS = [(2000, 100, 3e-3, "mdn"), (8000, 200, 3e-3, "mdn")]
OUR_BATCHES, OUR_STEPS = (64, 128), (5, 10, 20, 40, 80, 150, 300)


def is_there(model: Any) -> bool:
    return compare(model, prompts=100, seed=2034, samples=500).crps_ratio <= GOAL


class DemosAndQuestion(nn.Module):
    """A set embedding of the demos. The last row is the question."""

    def __init__(self, with_question: bool) -> None:
        super().__init__()
        self.demos = PermutationInvariantEmbedding(FCEmbedding(2 * len(X), 32, 2, 64), 32, "mean", output_dim=16)
        self.question = nn.Linear(len(X), 8) if with_question else None

    def forward(self, pairs: Float[Tensor, "prompt pair reading"]) -> Float[Tensor, "prompt feature"]:
        asked = [self.question(pairs[:, -1, : len(X)])] if self.question else []
        return torch.cat([self.demos(pairs[:, :-1]), *asked], dim=1)


@dataclass
class Peer:
    """Answers as a genicon model does. Without `modes`, it knows the equation."""

    estimator: Any
    modes: Float[np.ndarray, "component point"] | None

    @torch.no_grad()
    def sample(self, demos: Any, question: Any, at: Any, samples: int, seed: int) -> Prediction:
        source = question["k"][1]
        pairs = [*(np.r_[demo["k"][1], demo["u"][1]] for demo in demos), np.r_[source, 0 * source]]
        drawn = self.estimator.sample((samples,), torch.tensor(np.array([pairs])).float())[:, 0].double().numpy()
        if self.modes is not None:
            return Prediction(drawn @ self.modes, {})
        (left, right), offsets = drawn.clip(-1, 1).T[..., None], np.random.default_rng(seed).normal(0, SIGMA, samples)
        bulge = zero_boundary_solutions(np.interp(GRID, X, source)[None])[:, SEEN]
        return Prediction(bulge + left + (right - left) * X + offsets[:, None], {})


def time_sbi(knows_equation: bool, seed: int, count: int, batch: int, rate: float, density: str) -> float:
    started, random = time.perf_counter(), np.random.default_rng(seed)
    torch.manual_seed(seed)
    ends, k = random.uniform(-1, 1, (count, 2)), draw_sources(count * (DEMOS + 1), random)
    k, u = (each[:, SEEN].reshape(count, DEMOS + 1, -1) for each in (k, zero_boundary_solutions(k)))
    u = u + (ends @ np.stack([1 - X, X]))[:, None] + random.normal(0, SIGMA, (count, DEMOS + 1, 1))
    modes = None if knows_equation else np.linalg.svd(u[:500, -1], full_matrices=False)[2][:COMPONENTS]
    unknowns = ends if modes is None else u[:, -1] @ modes.T
    u[:, -1] = 0
    network = posterior_nn(density, embedding_net=DemosAndQuestion(not knows_equation), z_score_x="structured")
    inference = NPE(density_estimator=network, show_progress_bars=False)
    inference.append_simulations(torch.tensor(unknowns).float(), torch.tensor(np.concatenate([k, u], -1)).float())
    spent, epochs = time.perf_counter() - started, 1
    while spent < GIVEN_UP_SECONDS:
        started = time.perf_counter()
        estimator = inference.train(
            training_batch_size=batch,
            learning_rate=rate,
            max_num_epochs=epochs,
            stop_after_epochs=10**6,
            resume_training=epochs > 1,
        )
        spent += time.perf_counter() - started
        if is_there(Peer(estimator, modes)):
            return spent
        epochs = math.ceil(1.3 * epochs) + 1
    return math.inf


def time_ours(seed: int, batch: int) -> float:
    """The rate falls over the budget, so each budget is a training of its own."""
    for steps in OUR_STEPS:
        started = time.perf_counter()
        settings = {"simulate.operators": 2000, "simulate.seed": seed, "train.seed": seed}
        experiment = load_experiment("poisson_noisy", settings | {"train.steps": steps, "train.batch": batch})
        store = simulate(experiment, tempfile.mkdtemp(dir="."), 1)
        rank = Rank(job_of([store], experiment.train), torch.device("cpu"))
        rank.train(lambda tick: None, lambda: None)
        spent = time.perf_counter() - started
        if is_there(Predictor(rank.model, {})):
            return spent
    return math.inf


def main() -> None:
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    quiet = io.StringIO()
    with contextlib.redirect_stdout(quiet), contextlib.redirect_stderr(quiet):
        # Libraries import more at their first use.
        time_sbi(True, 0, *SBI_SETTINGS[0]), time_ours(0, OUR_BATCHES[-1])
        ours = min(statistics.median(time_ours(seed, batch) for seed in SEEDS) for batch in OUR_BATCHES)
        peers = {
            label: min(statistics.median(time_sbi(knows, seed, *each) for seed in SEEDS) for each in SBI_SETTINGS)
            for label, knows in (("on the same task", False), ("knowing the equation", True))
        }
    for label, theirs in peers.items():
        show(f"sbi {label}", f"{theirs:.1f} s", f"genicon {ours:.1f} s", f"{ours / theirs:.2f} of its time")
