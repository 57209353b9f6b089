"""A model of a mixture, by kind of problem: with 1 to 5 demos, and with operators outside its training range.

    python -m benchmarks.multi_operator [--model MODEL] [--operators N] [--seed S]

Errors are mean |error| over mean |truth|. Outside the range, every parameter lies above its upper end, by a share of
the range's width.
"""

import argparse
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.fresh import answered, simulated
from genicon_models import load
from genicon_models.expressions.parsing import Call, number_of, parse
from genicon_models.predictor import Predictor
from pipeline.config.experiment import Experiment
from pipeline.config.loading import build_experiment
from pipeline.config.mixtures import Membership, members_of
from pipeline.sampling.findings import Findings
from pipeline.sampling.held_out import pose_operators
from pipeline.store.mixtures import MemberViews
from pipeline.tables.prompts import Posed

DEMOS, SAMPLES = 5, 64
BEYOND = [(0.0, 0.25), (0.5, 1.0)]


def priors_beyond(family: Experiment, shares: tuple[float, float]) -> dict[str, str]:
    changes = {}
    for name, prior in family.operator.items():
        tree = parse(prior.draw)
        assert isinstance(tree, Call)
        assert tree.function == "uniform"
        low, high = map(number_of, tree.arguments)
        changes[f"operator.{name}"] = f"uniform({high + shares[0] * (high - low)}, {high + shares[1] * (high - low)})"
    return changes


def prompts_of(member: Membership, changes: Mapping[str, Any]) -> list[Posed]:
    arrays = simulated(build_experiment(member.simulated.settings(), changes, member.name))
    views = MemberViews(member.mixture, [task := next(iter(member.mixture.tasks))], member)
    rows = np.arange(len(arrays[views.sources[0]]))
    return pose_operators(
        views, task, views.take(arrays, rows, task, DEMOS + 1, np.random.default_rng(0)), rows.tolist()
    )


def figures_of(model: Predictor, posed: list[Posed], demos: int) -> list[float]:
    """The error, the share in the 90% band, and the share that is not trusted."""
    posed, findings = [replace(one, demos=one.demos[:demos]) for one in posed], Findings()
    for one, prediction in zip(posed, answered(model, posed, SAMPLES, check=demos == DEMOS), strict=True):
        findings.add(one, prediction)
    (scores,) = findings.metrics()["scores"].values()
    return [scores["relative_error"], scores["coverage_90"], findings.doubts.total() / len(posed)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="pretrained:multi_operator")
    parser.add_argument("--operators", type=int, default=300)
    parser.add_argument("--seed", type=int, default=2033)
    arguments = parser.parse_args()
    model, rows = load(arguments.model), {}
    sizes = {"simulate": {"operators": arguments.operators, "pairs": DEMOS + 1, "seed": arguments.seed}}
    for member in members_of(build_experiment(model.card["config"], sizes, arguments.model)):
        usual = prompts_of(member, {})
        rows[member.name] = [figures_of(model, usual, demos) for demos in range(1, DEMOS + 1)] + [
            figures_of(model, prompts_of(member, priors_beyond(member.family, shares)), DEMOS) for shares in BEYOND
        ]
    means = np.mean(list(rows.values()), axis=0)
    columns = [*map(str, range(1, DEMOS + 1)), *(f"{low:.0%} to {high:.0%} beyond" for low, high in BEYOND)]
    print(f"| Kind | {' | '.join(columns)} |")
    for name, row in (rows | {"Mean": means}).items():
        print(f"| {name} | {' | '.join(f'{each[0]:.2%}' for each in row)} |")
    print(f"| In the 90% band | {' | '.join(f'{each:.0%}' for each in means[:, 1])} |")
    print(f"| Not trusted |{' |' * (DEMOS - 1)} {' | '.join(f'{each:.0%}' for each in means[DEMOS - 1 :, 2])} |")


if __name__ == "__main__":
    main()
