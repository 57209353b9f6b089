"""How a trained model does when parts of a prompt are missing, or a part of the answer is given.

    python -m benchmarks.partial_prompts MODEL_FOLDER STORE

Every row asks about the same test operators, and is scored on the later half of the first coordinate, which no
question shows.
"""

import argparse
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from genicon_models import load
from genicon_models.prompts import Pair, Reading
from pipeline.sampling.findings import Findings
from pipeline.sampling.held_out import HeldOut
from pipeline.store.reading import Store
from pipeline.tables.prompts import Posed
from pipeline.tables.summary import in_groups, predict

SAMPLES = 128


def thinned(pair: Pair, share: float, random: np.random.Generator) -> Pair:
    kept = {
        name: random.permutation(len(seen.values))[: max(1, int(share * len(seen.values)))]
        for name, seen in pair.items()
    }
    return {name: Reading(*(part[np.sort(kept[name])] for part in seen)) for name, seen in pair.items()}


def variations(posed: Posed, random: np.random.Generator) -> Iterator[tuple[str, Posed]]:
    assert posed.truth is not None
    question, truth = posed.question, posed.truth
    early = {name: points[:, 0] < points[:, 0].mean() for name, points in question.at.items()}
    posed = replace(posed, truth={name: np.where(early[name], np.nan, truth[name]) for name in truth})
    yield "whole demos", posed
    yield "no demos", replace(posed, demos=[])
    for share in (0.25, 0.05):
        yield (
            f"demos at {share:.0%} of their points",
            replace(posed, demos=[thinned(demo, share, random) for demo in posed.demos]),
        )
    begun = {name: Reading(question.at[name][early[name]], truth[name][early[name]]) for name in truth}
    half_finished = replace(posed, question=replace(question, given=question.given | begun))
    yield "whole demos, first half given", half_finished
    yield "no demos, first half given", replace(half_finished, demos=[])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("store")
    parser.add_argument("--operators", type=int, default=500)
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    model = load(arguments.model)
    held_out = HeldOut(
        [Store.open_complete(arguments.store)], model.spec, next(iter(model.spec.tasks)), "test", 0, False
    )
    rows: dict[str, list[Posed]] = {}
    for selection in held_out.selections(arguments.operators, 64):
        for posed in held_out.pose(selection):
            for label, varied in variations(posed, random):
                rows.setdefault(label, []).append(varied)
    for label, asked in rows.items():
        findings = Findings()
        for group in in_groups(model.spec, asked, SAMPLES):
            for posed, prediction in zip(group, predict(model, group, SAMPLES, 0, check=False), strict=True):
                findings.add(posed, prediction)
        scores = findings.metrics()["scores"].items()
        figures = [f"{name} {row['relative_error']:.2%} off, 90% band {row['coverage_90']:.1%}" for name, row in scores]
        print(f"{label:32}{'; '.join(figures)}; {findings.doubts.total()} not trusted", flush=True)


if __name__ == "__main__":
    main()
