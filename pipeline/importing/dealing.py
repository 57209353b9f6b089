"""A store's operators all have as many pairs. One of the source that has more fills several of them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Int

from genicon_models.errors import InputError
from pipeline.importing.source import Source
from pipeline.store.layout import FEWEST_OPERATORS, SHARD_BYTES, split_of
from pipeline.store.reading import Shard

# Enough for five demos and a question.
USEFUL_PAIRS = 6
ORIGIN = "origin"


@dataclass(frozen=True)
class Deal:
    source: Source
    pairs: int
    # For each operator of the store: which of the source it is, and its first pair there.
    origins: Int[np.ndarray, "operator 2"]

    @classmethod
    def of(cls, source: Source, wanted: int | None) -> Self:
        counts = [operator.pairs for operator in source.operators]
        smallest = source.operators[int(np.argmin(counts))]
        if smallest.pairs < (wanted or 1):
            raise InputError(f"{smallest.label} has only {smallest.pairs} pairs. Lower --pairs, or leave it out.")
        if smallest.pairs == 1 < max(counts) and not wanted:
            raise InputError(f"{smallest.label} has one pair, which would leave all without demos. Leave it out.")
        size = sum(4 * math.prod(len(source.positions[name]) for name in along) for along in source.variables.values())
        enough = sum(counts) // FEWEST_OPERATORS if sum(counts) >= FEWEST_OPERATORS * USEFUL_PAIRS else smallest.pairs
        pairs = wanted or min(smallest.pairs, enough, max(USEFUL_PAIRS, SHARD_BYTES // size))
        # The last run of an operator overlaps the one before, so that no pair is lost.
        runs = np.array(
            [
                (index, min(start, count - pairs))
                for index, count in enumerate(counts)
                for start in range(0, count, pairs)
            ]
        )
        if len(runs) == len(counts):
            return cls(source, pairs, runs)
        # Mixed over the shards, yet with an operator's runs in one split as far as its size allows.
        random = np.random.default_rng(0)
        places = np.lexsort((random.random(len(runs)), split_of(np.arange(len(runs)))))
        dealt = runs[random.permutation(len(counts))[runs[:, 0]].argsort(kind="stable")]
        return cls(source, pairs, dealt[places.argsort()])

    @cached_property
    def parameters(self) -> list[str]:
        named = dict.fromkeys(name for operator in self.source.operators for name in operator.parameters)
        return [*named, *[ORIGIN] * (len(self.origins) > len(self.source.operators))]

    def shard(self, operators: range) -> Shard:
        rows = []
        for index, start in self.origins[operators.start : operators.stop]:
            operator = self.source.operators[index]
            known = {ORIGIN: index, **operator.parameters}
            row = operator.read(slice(start, start + self.pairs)) | {n: known.get(n, np.nan) for n in self.parameters}
            with np.errstate(over="ignore"):
                rows.append({name: np.asarray(values, np.float32) for name, values in row.items()})
            for name in self.source.variables:
                values = rows[-1][name].reshape(self.pairs, -1)
                for pair in np.flatnonzero(np.isinf(values).any(axis=1) | np.isnan(values).all(axis=1))[:1]:
                    fault = "has no value" if np.isnan(values[pair]).all() else "is infinite, or past 3e38"
                    raise InputError(
                        f"{operator.label}, pair {start + pair}: {name} {fault}. Mend it, or leave it out."
                    )
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}
