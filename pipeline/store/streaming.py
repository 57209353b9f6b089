"""Training pairs, streamed shard by shard.

Shards are dealt out to the lanes of the global batch, and a worker reads only those of its own lanes. Which
shard a lane is on follows from the step alone, so a resumed run needs no saved position.
"""

from collections.abc import Sequence
from functools import lru_cache, partial
from threading import Semaphore

import numpy as np
from jaxtyping import Int

from genicon_models.learning.episodes import Pairs
from pipeline.runtime.backlog import in_background
from pipeline.store.reading import Shard, Store
from pipeline.store.views import Views

# A lane moves on after taking about one prompt from each operator for every this many of its pairs.
PAIRS_PER_PROMPT = 32
# A GPU's larger batches go through a shard several times, or no disk could keep up.
MOST_PROMPTS_COUNTED = 32

Loaded = tuple[Shard, Int[np.ndarray, " row"]]


def member_count(stores: Sequence[Store]) -> int:
    """Lanes come in multiples of this."""
    return len(stores) if stores[0].member else 1


class ShardStream:
    """A `PairSource` over the operators of one split. Several threads may call it at once."""

    def __init__(
        self,
        stores: Sequence[Store],
        views: Sequence[Views],
        *,
        lanes: int,
        prompts_per_lane: int,
        seed: int,
        split: str = "train",
        kept: int | None = None,
        readers: int = 1,
    ) -> None:
        """It holds the `kept` shards last asked for. Each lane in use needs two: its current one and its next."""
        self.stores, self.views, self.lanes, self.seed, self.split = stores, views, lanes, seed, split
        self.shards = [
            (index, shard)
            for index, store in enumerate(stores)
            for shard in range(store.layout.shards)
            if len(store.layout.rows_in(shard, split))
        ]
        sizes = np.array([len(stores[index].layout.operators_in(shard)) for index, shard in self.shards])
        pairs = np.array(
            [view.experiment.simulate.pairs * max(map(view.starting_frames, view.tasks)) for view in views]
        )
        uses = np.maximum(1, pairs[[index for index, _ in self.shards]] // PAIRS_PER_PROMPT)
        # A short shard gets a short stay, so that its operators are not seen more often than others.
        self.stays = -(-sizes * uses // min(prompts_per_lane, MOST_PROMPTS_COUNTED))
        self.held = lru_cache(maxsize=kept or 2 * lanes)(lambda index: in_background(partial(self._load, index)))
        self._readers = Semaphore(readers)
        self._schedule = lru_cache(maxsize=2 * lanes)(self._plan_epoch)

    def __call__(self, step: int, lane: int, task: str, prompts: int, pairs: int, random: np.random.Generator) -> Pairs:
        current, steps_left = self.position(step, lane)
        loading = self.held(current)
        self.held(self.position(step + steps_left, lane)[0])
        shard, rows = loading.result()
        views = self.views[self.shards[current][0]]
        return views.on_grids(views.take(shard, rows[random.integers(len(rows), size=prompts)], task, pairs, random))

    def position(self, step: int, lane: int) -> tuple[int, int]:
        """The lane's shard at this step, as an index into `shards`, and for how many more steps."""
        epoch, within = divmod(step, int(self._schedule(lane, 0)[1][-1]))
        order, ends = self._schedule(lane, epoch)
        visit = np.searchsorted(ends, within, side="right")
        return int(order[visit]), int(ends[visit] - within)

    def _plan_epoch(self, lane: int, epoch: int) -> tuple[Int[np.ndarray, " visit"], Int[np.ndarray, " visit"]]:
        # A mixture's lanes keep to one member each, so that every batch has them all.
        kinds = member_count(self.stores)
        own = np.flatnonzero([index % kinds == lane % kinds for index, _ in self.shards])
        # With too few shards for a fair deal, every lane goes through them all.
        if len(own) >= 2 * (sharing := self.lanes // kinds):
            own = own[lane // kinds :: sharing]
        order = np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(lane, epoch))).permutation(own)
        return order, self.stays[order].cumsum()

    def _load(self, index: int) -> Loaded:
        which, shard = self.shards[index]
        store = self.stores[which]
        with self._readers:
            return store.read(shard, self.views[which].sources), store.layout.rows_in(shard, self.split)
