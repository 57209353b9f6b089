"""CUDA graphs. A step is thousands of small kernels, and launching them singly takes longer than running them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial

import torch

from genicon_models.episodes import Episode
from genicon_models.spec import Architecture

# Graphs keep memory of their own, and inputs for each number of demos. Larger steps gain little from them.
MOST_DEMOS, SHARE_OF_MEMORY = 16, 0.25


@dataclass
class Replay:
    """Does `work` on its first call, and from then on only its kernels, on the same memory.

    So `work` must leave its results in tensors that outlive it, and never wait for the device.
    """

    work: Callable[[], None]
    pool: torch.cuda._POOL_HANDLE | None = None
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
        with torch.cuda.graph(self.graph, self.pool, stream, capture_error_mode="thread_local"):
            self.work()


@dataclass
class EpisodeReplays:
    """Does `work` on episodes, with a graph for each number of demos where their shapes allow one."""

    work: Callable[[Episode], None]
    architecture: Architecture
    recorded: dict[int, tuple[Episode, Replay]] = field(default_factory=dict)
    pool: torch.cuda._POOL_HANDLE | None = None

    def __call__(self, episode: Episode) -> None:
        demos = episode.batch.demos
        if not self.pool or episode.batch.gapped or not (self.recorded or demos == self.architecture.max_demos):
            self.work(episode)
            if demos == self.architecture.max_demos and not self.pool and self._worth_recording(episode.noise.device):
                self.pool = torch.cuda.graph_pool_handle()
            return
        # The largest is recorded first, so that the others fit into its memory.
        if demos not in self.recorded:
            inputs = episode.map(torch.clone)
            self.recorded[demos] = inputs, Replay(partial(self.work, inputs), self.pool)
        inputs, replay = self.recorded[demos]
        torch._foreach_copy_(inputs.tensors(), episode.tensors())
        replay()

    def _worth_recording(self, device: torch.device) -> bool:
        """Asked after a step with the most demos."""
        return (
            device.type == "cuda"
            and not self.architecture.token_per_point
            and self.architecture.max_demos <= MOST_DEMOS
            and torch.cuda.max_memory_allocated() < SHARE_OF_MEMORY * torch.cuda.mem_get_info()[1]
        )


@cache
def _recording_stream(device: int) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)
