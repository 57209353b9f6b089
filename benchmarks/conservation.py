"""The models of conservation laws, on equations that are drawn afresh.

    python -m benchmarks.conservation cubic|rollouts|unseen [--model MODEL] [--operators N] [--samples N] [--seed S]

cubic: errors, bands, mass, shifts and the reverse task. rollouts: ten steps on the model's own prior.
unseen: the three fixed fluxes, beside the published errors.
"""

import argparse
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Float

from benchmarks.fresh import answered, simulated
from genicon_models import load
from genicon_models.predictor import Predictor
from genicon_models.prompts import Pair, Reading
from pipeline.config.experiment import Experiment
from pipeline.config.loading import build_experiment, load_experiment
from pipeline.equations.instances import Instances
from pipeline.equations.solving import solve
from pipeline.sampling.findings import Findings
from pipeline.sampling.held_out import pose_operators
from pipeline.scoring.shocks import near_shocks
from pipeline.store.reading import Shard
from pipeline.store.views import Views
from pipeline.tables.prompts import Posed

DEMOS, STEPS = 5, 10
# Relative L2 at steps 1 and 10 of ICON with CHOP, from the saved results of scaling-group/icon-chop.
PUBLISHED = {"flux_sin_cos": (0.0222, 0.116), "flux_tanh": (0.0313, 0.195), "flux_buckley_leverett": (0.0951, 0.334)}
CONSISTENT = 0.02


def by_step(model: Predictor, experiment: Experiment, samples: int) -> dict[int, dict[str, Any]]:
    views, findings = Views(experiment, ["forward"]), Findings()
    arrays = simulated(experiment)
    rows, random = np.arange(len(arrays["u"])), np.random.default_rng(0)
    first, later = views.take_rollouts(arrays, rows, "forward", DEMOS + 1, random, {"u_next": "u"}, STEPS)
    posed = pose_operators(views, "forward", first, rows.tolist(), later)
    for one, prediction in zip(posed, answered(model, posed, samples, STEPS), strict=True):
        findings.add(one, prediction)
    return findings.metrics()["by_step"]["u_next"]


def unseen(model: Predictor, sizes: dict[str, Any], samples: int) -> None:
    ratios = []
    for name, published in PUBLISHED.items():
        steps = by_step(model, load_experiment(name, sizes), samples)
        for step, theirs in zip((1, STEPS), published, strict=True):
            ratios.append((ours := steps[step]["relative_l2"]) / theirs)
            print(f"{name}, step {step}: {ours:.4f}, {ratios[-1]:.2f} of the published")
    print(f"Geometric mean: {np.exp(np.log(ratios).mean()):.3f} of the published")


def rollouts(model: Predictor, sizes: dict[str, Any], samples: int) -> None:
    frames = {"grid.t": {"from": 0, "to": 1.5, "points": 16}, "simulate.pairs": DEMOS + 1}
    for step, row in by_step(
        model, build_experiment(model.card["config"], sizes | frames, "the model"), samples
    ).items():
        print(
            f"step {step}: mean absolute error {row['mean_absolute_error']:.4f}, relative L2 {row['relative_l2']:.4f}, "
            f"90% band {row['coverage_90']:.1%} ± {row['coverage_90_standard_error']:.1%}"
        )


def cubic(model: Predictor, sizes: dict[str, Any], samples: int) -> None:
    experiment = load_experiment("conservation_laws", sizes | {"simulate.pairs": DEMOS + 1})
    arrays = simulated(experiment)
    rows = np.arange(len(arrays["u"]))
    for task, (condition, qoi) in {"forward": ("u", "u_next"), "reverse": ("u_next", "u")}.items():
        views, findings = Views(experiment, [task]), Findings()
        pairs = views.take(arrays, rows, task, DEMOS + 1, np.random.default_rng(0))
        posed, given = pose_operators(views, task, pairs, rows.tolist()), pairs[condition][:, -1].astype(float)
        predictions = list(answered(model, posed, samples))
        for one, prediction in zip(posed, predictions, strict=True):
            findings.add(one, prediction)
            findings.add_shocks(one, prediction)
        drawn, metrics = np.stack([one.samples for one in predictions]), findings.metrics()
        figures = {key: metrics["scores"][qoi][key] for key in ("mean_absolute_error", "coverage_90")}
        figures |= metrics["shocks"][qoi]
        figures["largest change of the mean"] = np.abs(drawn.mean(axis=2) - given.mean(axis=1, keepdims=True)).max()
        if task == "forward":
            cells = np.random.default_rng(0).integers(1, given.shape[1], len(posed))
            moved = answered(model, list(map(_shifted, posed, cells, strict=True)), samples)
            back = [np.roll(one.mean, -by) for one, by in zip(moved, cells, strict=True)]
            figures["change of the mean answer under a shift"] = np.abs(back - drawn.mean(axis=1)).mean()
        else:
            figures |= _reverse_figures(experiment, arrays, drawn, given)
        print("\n  ".join([task, *(f"{name}: {value:.3g}" for name, value in figures.items())]))


def _shifted(posed: Posed, cells: int) -> Posed:
    def rolled(pair: Pair) -> Pair:
        return {name: Reading(points, np.roll(values, cells)) for name, (points, values) in pair.items()}

    question = replace(posed.question, given=rolled(posed.question.given))
    return replace(posed, demos=list(map(rolled, posed.demos)), question=question)


def _reverse_figures(
    experiment: Experiment,
    arrays: Shard,
    earlier: Float[np.ndarray, "operator sample cell"],
    later: Float[np.ndarray, "operator cell"],
) -> dict[str, float]:
    """Each sample is solved forward under its operator's true flux."""
    one_step = build_experiment(experiment.settings(), {"grid.t": {"from": 0, "to": 0.1, "points": 2}}, "the config")
    values = {name: arrays[name][:, None, None, None] for name in "abc"} | {"start": earlier[:, :, None]}
    instances = Instances.on_grid(earlier.shape[:2], one_step.grid).knowing(values)
    again = solve(one_step.equation, instances)["u"][:, :, 1]
    errors, spread = np.abs(again - later[:, None]).mean(axis=2), earlier.std(axis=1)
    shocked = np.array([near_shocks(state, periodic=True).any() for state in later])
    return {
        "reverse error, mean": errors.mean(),
        "reverse error, median": np.median(errors),
        f"share of samples within {CONSISTENT}": (errors <= CONSISTENT).mean(),
        "largest spread along a state with a shock, median": np.median(spread[shocked].max(axis=1)),
        "the same once solved forward": np.median(again.std(axis=1)[shocked].max(axis=1)),
        "largest spread along a state with none, median": np.median(spread[~shocked].max(axis=1)),
    }


def main() -> None:
    parts = {"cubic": cubic, "rollouts": rollouts, "unseen": unseen}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model")
    parser.add_argument("--operators", type=int, default=500)
    parser.add_argument("--samples", type=int, default=64)
    parser.add_argument("--seed", type=int, default=2033)
    arguments = parser.parse_args()
    usual = "conservation_laws" if arguments.part == "cubic" else "conservation_any_flux"
    sizes = {"simulate.operators": arguments.operators, "simulate.seed": arguments.seed}
    parts[arguments.part](load(arguments.model or f"pretrained:{usual}"), sizes, arguments.samples)


if __name__ == "__main__":
    main()
