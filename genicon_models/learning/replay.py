"""CUDA graphs. A step is thousands of small kernels, and launching them singly takes longer than running them."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from typing import Any

import torch

from genicon_models.learning.episodes import Episode

# Graphs keep memory of their own, and inputs for each shape of episode. Larger steps gain little from them.
MOST_GRAPHS, SHARE_OF_MEMORY = 32, 0.25


@dataclass
class Replay:
    """Does `work` on its first call, and from then on only its kernels, on the same memory.

    So `work` must leave its results in tensors that outlive it, and never wait for the device.
    """

    work: Callable[[], None]
    pool: Any = None
    graph: torch.cuda.CUDAGraph | None = None

    def __call__(self) -> None:
        if self.graph:
            return self.graph.replay()
        stream, self.graph = _recording_stream(torch.cuda.current_device()), torch.cuda.CUDAGraph()
        torch.cuda.synchronize()
        # Libraries set up their workspaces on a stream's first use, which cannot be recorded.
        with torch.cuda.stream(stream):
            self.work()
        # Other threads go on sending batches meanwhile.
        with _no_collection(), torch.cuda.graph(self.graph, self.pool, stream, capture_error_mode="thread_local"):
            self.work()


@dataclass
class EpisodeReplays:
    """Does `work` on episodes, with a graph for each of their shapes once one with the `most_demos` has fitted."""

    work: Callable[[Episode], None]
    most_demos: int
    recorded: dict[Any, tuple[Episode, Replay]] = field(default_factory=dict)
    pool: Any = None

    def __call__(self, episode: Episode) -> None:
        key = (episode.batch.gapped, *(tensor.shape for tensor in episode.tensors()))
        largest = episode.batch.demos == self.most_demos
        # The largest is recorded first, so that the others fit into its memory.
        if key not in self.recorded and self.pool and (largest or self.recorded) and len(self.recorded) < MOST_GRAPHS:
            inputs = episode.map(torch.clone)
            self.recorded[key] = inputs, Replay(partial(self.work, inputs), self.pool)
        if key in self.recorded:
            inputs, replay = self.recorded[key]
            torch._foreach_copy_(inputs.tensors(), episode.tensors())
            return replay()
        torch.cuda.reset_peak_memory_stats()
        self.work(episode)
        if largest and not self.pool:
            fits = torch.cuda.max_memory_allocated() < SHARE_OF_MEMORY * torch.cuda.mem_get_info()[1]
            self.pool = torch.cuda.graph_pool_handle() if fits else None


@contextmanager
def _no_collection() -> Iterator[None]:
    """Freeing an earlier graph would spoil the one that is being recorded."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@cache
def _recording_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
