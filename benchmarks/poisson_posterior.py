"""How close a `poisson_noisy` model comes to the exact posterior predictive.

    python -m benchmarks.poisson_posterior [MODEL]

Prompts are drawn afresh here, by a solver of this file's own, and never come from a store.
"""

import argparse
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import linalg, stats

from genicon_models.predictor import Predictor

GRID = np.linspace(0, 1, 101)
SEEN = slice(None, None, 4)
SIGMA = 0.1
QUADRATURE = np.linspace(-7, 7, 1401)


@dataclass(frozen=True)
class Comparison:
    spread: float
    exact_spread: float
    crps_ratio: float
    fair_crps_ratio: float
    standard_error: float

    def __str__(self) -> str:
        return (
            f"σ̂ {self.spread:.4f} (exact {self.exact_spread:.4f}, {self.spread / self.exact_spread - 1:+.1%}), "
            f"CRPS ratio {self.crps_ratio:.4f} ± {self.standard_error:.4f} (fair estimator {self.fair_crps_ratio:.4f})"
        )


def draw_sources(count: int, random: np.random.Generator) -> Float[np.ndarray, "pair point"]:
    covariance = np.exp(-(np.subtract.outer(GRID, GRID) ** 2) / (2 * 0.5**2))
    return np.logaddexp(0, random.multivariate_normal(np.zeros(len(GRID)), covariance, count, method="eigh"))


def zero_boundary_solutions(k: Float[np.ndarray, "pair point"]) -> Float[np.ndarray, "pair point"]:
    bands = np.outer([-1.0, 2.0, -1.0], np.ones(len(GRID) - 2)) / GRID[1] ** 2
    return np.pad(linalg.solve_banded((1, 1), bands, k[:, 1:-1].T).T, ((0, 0), (1, 1)))


def exact_offset(
    intercepts: Float[np.ndarray, " demo"], slope: float
) -> tuple[Float[np.ndarray, " node"], Float[np.ndarray, " node"]]:
    """The next curve's intercept, as nodes and their probabilities.

    u0 is normal about the demos' mean intercept, truncated to keep both ends in [-1, 1]. Fresh noise is added.
    """
    centre, width = intercepts.mean(), SIGMA / np.sqrt(len(intercepts))
    low, high = max(-1, -1 - slope), min(1, 1 - slope)
    u0 = stats.truncnorm.ppf(
        (np.arange(400) + 0.5) / 400, (low - centre) / width, (high - centre) / width, centre, width
    )
    nodes = u0.mean() + np.hypot(SIGMA, width) * QUADRATURE
    density = np.exp(-0.5 * (np.subtract.outer(nodes, u0) / SIGMA) ** 2).sum(axis=1)
    return nodes, density / density.sum()


def mean_distance(
    values: Float[np.ndarray, "..."], nodes: Float[np.ndarray, " node"], weights: Float[np.ndarray, " node"]
) -> Float[np.ndarray, "..."]:
    """E|value − Z| for Z on the nodes: exact, since it is linear between them."""
    at_nodes = nodes * (2 * weights.cumsum() - 1) + weights @ nodes - 2 * (weights * nodes).cumsum()
    return np.interp(values, nodes, at_nodes) + np.abs(values - values.clip(nodes[0], nodes[-1]))


def expected_crps(
    samples: Float[np.ndarray, "sample point"], nodes: Float[np.ndarray, " node"], weights: Float[np.ndarray, " node"]
) -> tuple[float, float]:
    """Averaged over truths from the exact posterior: of the samples as they are, and by the fair estimator.

    The fair estimator assumes independent samples, and flatters Sobol ones by up to 1/samples.
    """
    count = len(samples)
    half_spread = ((2 * np.arange(count) + 1 - count) @ np.sort(samples, axis=0)).mean() / count**2
    distance = mean_distance(samples, nodes, weights).mean()
    return distance - half_spread, distance - half_spread * count / max(count - 1, 1)


def compare(model: Predictor, prompts: int, seed: int, demos: int = 5, samples: int = 1000) -> Comparison:
    random, x = np.random.default_rng(seed), GRID[SEEN]
    sources = draw_sources(prompts * (demos + 1), random)
    curved = zero_boundary_solutions(sources)[:, SEEN].reshape(prompts, demos + 1, -1)
    rows = []
    for index, (k, curve) in enumerate(zip(sources[:, SEEN].reshape(curved.shape), curved, strict=True)):
        u0, u1 = random.uniform(-1, 1, 2)
        intercepts = u0 + SIGMA * random.standard_normal(demos)
        shape = curve + (u1 - u0) * x
        shown = [{"k": (x, k[j]), "u": (x, shape[j] + intercepts[j])} for j in range(demos)]
        prediction = model.sample(shown, {"k": (x, k[-1])}, at=x, samples=samples, seed=index)
        nodes, weights = exact_offset(intercepts, u1 - u0)
        least = weights @ mean_distance(nodes, nodes, weights) / 2
        variance = weights @ (nodes - weights @ nodes) ** 2
        rows.append(
            [
                np.mean(prediction.std**2),
                variance,
                least,
                *expected_crps(prediction.samples - shape[-1], nodes, weights),
            ]
        )
    table = np.array(rows)
    variance, exact_variance, least, plain, fair = table.mean(axis=0)
    error = np.std(table[:, 3] - plain / least * table[:, 2]) / least / np.sqrt(prompts)
    return Comparison(variance**0.5, exact_variance**0.5, plain / least, fair / least, error)


def main() -> None:
    from pipeline.registry.models import find_model
    from pipeline.runtime.home import Home

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="poisson_noisy")
    parser.add_argument("--prompts", type=int, default=2000)
    parser.add_argument("--demos", type=int, nargs="+", default=[1, 5, 20])
    parser.add_argument("--seed", type=int, default=2031)
    arguments = parser.parse_args()
    model = find_model(arguments.model, Home.resolve(None)).predictor
    for demos in arguments.demos:
        print(f"{demos:2} demos: {compare(model, arguments.prompts, arguments.seed, demos)}")


if __name__ == "__main__":
    main()
