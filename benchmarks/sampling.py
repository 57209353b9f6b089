"""1,000 samples for one prompt with five demos, in process: milliseconds, and then with the trust check read too."""

import time
from collections.abc import Callable
from functools import partial
from typing import Any

import emcee
import numpy as np
from jaxtyping import Float64

from benchmarks.inputs import arguments_of, prompts_of, stores_of
from benchmarks.jobs import job_of
from benchmarks.timing import show, timed
from benchmarks.training import PAPER
from genicon_models import load
from genicon_models.folder import unpack_model
from genicon_models.predictor import Predictor
from pipeline.config.experiment import Training
from pipeline.scoring.posteriors import unknown_rate

SAMPLES = 1000
# Each model's config, and how many prompts the median is over.
MODELS = {
    "poisson_noisy": ("poisson_noisy", 100),
    "ode_forward": ("ode", 100),
    "reaction_diffusion": ("reaction_diffusion", 100),
    "conservation_laws": ("conservation_laws", 5),
}
WALKERS, CHAIN, BURN_IN = 32, 3000, 2


def time_samples(model: Predictor, config: str, prompts: int, read: str, samples: int = SAMPLES) -> float:
    asked = iter(map(arguments_of, prompts_of(config, prompts)))
    return timed(lambda: getattr(model.sample(*next(asked), samples=samples), read), prompts)


def time_papers_network(config: str) -> float:
    """Each sample is a pass of the whole network, so a few are timed. Its weights do not matter to that."""
    job = job_of(stores_of(config), Training(**PAPER, network="decoder"))
    return time_samples(Predictor(unpack_model(job.untrained)[0], {}), config, 1, "mean", samples=10) * SAMPLES / 10


def time_mcmc() -> float:
    """Of emcee, with the compiled solver for all walkers at once: its burn-in, and then as many independent draws."""
    seconds = []

    def sampler(misfits: Callable[..., Any], unknowns: int) -> Float64[np.ndarray, "draw unknown"]:
        def log_density(terms: Float64[np.ndarray, "draw unknown"]) -> Float64[np.ndarray, " draw"]:
            return -(np.square(misfits(terms)).sum(axis=1) + np.square(terms).sum(axis=1)) / 2

        start, moves = np.random.default_rng(0).standard_normal((WALKERS, unknowns)), emcee.moves.DEMove()
        log_density(start)
        chain, started = (
            emcee.EnsembleSampler(WALKERS, unknowns, log_density, moves=moves, vectorize=True),
            time.perf_counter(),
        )
        chain.run_mcmc(start, CHAIN)
        memory = chain.get_autocorr_time(discard=CHAIN // 5, tol=0).mean()
        seconds.append((time.perf_counter() - started) / CHAIN * memory * (BURN_IN + SAMPLES / WALKERS))
        return chain.get_last_sample().coords

    for posed in prompts_of("reaction_diffusion", 3):
        unknown_rate(stores_of("reaction_diffusion")[0].experiment, posed, sampler)
    return float(np.median(seconds))


def main() -> None:
    for name, (config, prompts) in MODELS.items():
        ours, checked = map(partial(time_samples, load(f"pretrained:{name}"), config, prompts), ("mean", "trusted"))
        peers = {"the paper's network": time_papers_network(config)}
        peers |= {"MCMC": time_mcmc()} if config == "reaction_diffusion" else {}
        ratios = "; ".join(f"{theirs / ours:,.0f} times as fast as {label}" for label, theirs in peers.items())
        show(f"`{name}`", f"{1e3 * ours:.1f}", f"{1e3 * checked:.0f}", ratios)
