"""How often shipped models cry wolf, and how often they catch wrong units and other equations.

    python -m benchmarks.trust [MODEL ...] [--operators N] [--seed S]

The operators are simulated afresh, with a seed that no training used.
"""

import argparse
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.fresh import simulated
from genicon_models import load
from genicon_models.predictor import DEFAULT_SAMPLES, Predictor
from genicon_models.prompts import Pair, Reading
from pipeline.config.loading import build_experiment
from pipeline.sampling.held_out import pose_operators
from pipeline.store.views import Views
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import predict

DEMOS = 5
Change = Callable[[np.ndarray], np.ndarray]
# For each model: other equations, as changes to its config.
OTHER_EQUATIONS: dict[str, dict[str, dict[str, Any]]] = {
    "poisson_noisy": {
        "a reaction term": {"equation.residual": "-u_xx + 10*u - k"},
        "convection": {"equation.residual": "-u_xx + 5*u_x - k"},
    },
    "reaction_diffusion": {"a cubic reaction": {"equation.residual": "-0.05*a*u_xx + 5*k*u^3 - c"}},
    "ode_forward": {"an oscillating drive": {"equation.rates.u": "gamma1*c*u + gamma2 + sin(12*t)"}},
    "thermal": {
        "a thermostat": {"equation.rates.body": "(start + 15*sin(t/2) - body)/2"},
        "a cooler": {"equation.rates.body": "(ambient - resistance*heating - body)/time_constant"},
    },
    "pharmacokinetics": {
        "an injection": {"equation.solutions.conc": "dose/(typical_volume*size)*exp(-elimination*t)"},
        "a rising curve": {"equation.solutions.conc": "dose/(typical_volume*size)*(t/30)^2"},
        "a dose every 12 h": {
            "pair.since": {"draw": "maximum(mod(t, 12) - lag, 0)", "keep": False},
            "operator.half_life": "log_uniform(1, 6)",
        },
    },
}
# Beside a factor of 1,000 either way on each variable.
OTHER_UNITS: dict[str, dict[str, dict[str, Change]]] = {
    "thermal": {
        "kelvin": dict.fromkeys(["ambient", "start", "temperature"], lambda value: value + 273.15),
        "Fahrenheit": dict.fromkeys(["ambient", "start", "temperature"], lambda value: 1.8 * value + 32),
    }
}


def fresh_prompts(
    model: Predictor, operators: int, seed: int, changes: Mapping[str, Any], demos: int = DEMOS
) -> list[Posed]:
    sizes = {"simulate": {"operators": operators, "pairs": demos + 1, "seed": seed}}
    experiment = build_experiment(model.card["config"], sizes | dict(changes), "the benchmark")
    views = Views(experiment, [task := next(iter(model.spec.tasks))])
    rows = np.arange(operators)
    pairs = views.take(simulated(experiment), rows, task, demos + 1, np.random.default_rng(seed))
    return pose_operators(views, task, pairs, rows.tolist())


def with_pairs(posed: Sequence[Posed], change: Callable[[Pair], Pair]) -> list[Posed]:
    return [
        replace(
            one, demos=list(map(change, one.demos)), question=replace(one.question, given=change(one.question.given))
        )
        for one in posed
    ]


def in_units(posed: Sequence[Posed], changes: Mapping[str, Change]) -> list[Posed]:
    def convert(pair: Pair) -> Pair:
        return {name: seen._replace(values=changes.get(name, np.asarray)(seen.values)) for name, seen in pair.items()}

    return with_pairs(posed, convert)


def as_typed(posed: Sequence[Posed], seed: int) -> list[Posed]:
    """A dozen uneven points of each curve, to three decimals."""
    random = np.random.default_rng(seed)

    def thin(seen: Reading) -> Reading:
        kept = np.sort(random.permutation(len(seen.points))[:12])
        return Reading(seen.points[kept], seen.values[kept].round(3))

    return with_pairs(posed, lambda pair: {name: thin(seen) for name, seen in pair.items()})


def cases(name: str, model: Predictor, operators: int, seed: int) -> Iterator[tuple[str, str, list[Posed]]]:
    usual = fresh_prompts(model, operators, seed, {})
    for demos in (1, 2, DEMOS):
        yield "sound", f"{demos} demos", [replace(one, demos=one.demos[:demos]) for one in usual]
    yield "sound", "typed", as_typed(usual, seed)
    for variable in model.spec.variables:
        for factor in (1000, 0.001):
            yield "units", f"{variable} × {factor:g}", in_units(usual, {variable: lambda value, by=factor: by * value})
    for label, changes in OTHER_UNITS.get(name, {}).items():
        yield "units", label, in_units(usual, changes)
    for label, settings in OTHER_EQUATIONS.get(name, {}).items():
        yield "equation", label, fresh_prompts(model, operators, seed, settings)


def share_doubted(model: Predictor, posed: Sequence[Posed]) -> float:
    return float(np.mean([not prediction.trusted for prediction in predict(model, posed, 2, 0)]))


def cost_of_checking(model: Predictor, posed: Sequence[Posed]) -> float:
    """Processor time with the check over that without, for the default number of samples."""
    seconds = []
    for check in (True, True, False):
        began = time.process_time()
        predict(model, posed, DEFAULT_SAMPLES, 0, check=check)
        seconds.append(time.process_time() - began)
    return seconds[1] / seconds[2]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=list(OTHER_EQUATIONS))
    parser.add_argument("--operators", type=int, default=500)
    parser.add_argument("--seed", type=int, default=607)
    arguments = parser.parse_args()
    for name in arguments.models:
        model = load(f"pretrained:{name}")
        for kind, label, posed in cases(name, model, arguments.operators, arguments.seed):
            print(f"{name:20}{kind:10}{label:24}{share_doubted(model, posed):7.1%} not trusted", flush=True)
        costs = (cost_of_checking(model, fresh_prompts(model, count, arguments.seed, {})) for count in (1, 250))
        print("The check makes one prompt take {:.1f} times as long, and 250 take {:.1f} times.".format(*costs))


if __name__ == "__main__":
    main()
