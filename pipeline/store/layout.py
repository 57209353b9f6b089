"""How an experiment's variables are cut into shards, and which operators are held out."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Int

from genicon_models.errors import InputError
from pipeline.config.experiment import Experiment
from pipeline.equations.blocks import block_size, solves_singly

FORMAT_VERSION = 2
SHARD_BYTES = 16_000_000
# A shard is also the unit of work, so a solver that may be slow gets small ones, up to this many.
SINGLY_SOLVED_BLOCKS, SMALL_SHARDS = 128, 1000
CHUNK_BYTES = 1_000_000
MAX_OPERATOR_BYTES = 256_000_000
SPLITS = ("train", "validation", "test")
TEST_SHARE = 0.05
# Any this many operators in a row include some of each split.
FEWEST_OPERATORS = 34


def split_of(operators: Int[np.ndarray, " operator"]) -> Int[np.ndarray, " operator"]:
    """An index into SPLITS: 90%, 5% and 5%, each spread evenly by Fibonacci hashing."""
    hashed = (operators.astype(np.uint64) + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    return np.searchsorted([1 - 2 * TEST_SHARE, 1 - TEST_SHARE], hashed / 2.0**64, side="right")


@dataclass(frozen=True)
class Layout:
    experiment: Experiment
    shard_size: int

    @classmethod
    def plan(cls, experiment: Experiment) -> Self:
        """Shards of whole blocks, of about SHARD_BYTES."""
        each = cls(experiment, 1).operator_bytes
        if each > MAX_OPERATOR_BYTES:
            raise InputError(
                f"simulate.pairs: one operator would take {each / 1e6:,.0f} MB, and the limit is "
                f"{MAX_OPERATOR_BYTES / 1e6:.0f} MB. Use fewer pairs or grid points, and more operators."
            )
        block = block_size(experiment)
        blocks = max(1, SHARD_BYTES // (each * block))
        if solves_singly(experiment):
            blocks = min(blocks, max(SINGLY_SOLVED_BLOCKS, experiment.simulate.operators // (block * SMALL_SHARDS)))
        return cls(experiment, block * blocks)

    @property
    def operators(self) -> int:
        return self.experiment.simulate.operators

    @property
    def shards(self) -> int:
        return -(-self.operators // self.shard_size)

    @property
    def operator_bytes(self) -> int:
        return sum(4 * math.prod(self.shape_of(name)[1:]) for name in self.experiment.stored)

    def operators_in(self, shard: int) -> range:
        return range(shard * self.shard_size, min((shard + 1) * self.shard_size, self.operators))

    def rows_in(self, shard: int, split: str) -> Int[np.ndarray, " row"]:
        """Positions within the shard of the operators of one split."""
        operators = self.operators_in(shard)
        return np.flatnonzero(split_of(np.arange(operators.start, operators.stop)) == SPLITS.index(split))

    def dimensions_of(self, name: str) -> tuple[str, ...]:
        per_pair, coordinates = self.experiment.stored[name]
        return ("operator", *["pair"] * per_pair, *coordinates)

    def shape_of(self, name: str) -> tuple[int, ...]:
        sizes = {coordinate: axis.points for coordinate, axis in self.experiment.grid.items()}
        sizes |= {"operator": self.operators, "pair": self.experiment.simulate.pairs}
        return tuple(sizes[dimension] for dimension in self.dimensions_of(name))

    def chunk_size_of(self, name: str) -> int:
        """The most operators that divide a shard and fit in CHUNK_BYTES."""
        fitting = min(self.shard_size, max(1, CHUNK_BYTES // (4 * math.prod(self.shape_of(name)[1:]))))
        return next(size for size in range(fitting, 0, -1) if self.shard_size % size == 0)
