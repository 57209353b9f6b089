"""Episodes in turn, on the device. A GPU learns from one faster than a core makes it, so threads make them ahead."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import torch

from genicon_models.learning.episodes import Episode

THREADS = min(6, os.cpu_count() or 1)


def feed(make: Callable[[int], Episode], numbers: Iterator[int], device: torch.device) -> Generator[Episode]:
    """`numbers` has no end."""
    if device.type != "cuda":
        yield from map(make, numbers)
        return
    # Torch deals streams from a pool for each priority, so this is never the one that records graphs.
    sending, learning = torch.cuda.Stream(device, priority=-1), torch.cuda.current_stream(device)

    def send(number: int) -> Episode:
        with torch.cuda.stream(sending):
            episode = make(number)
        for tensor in episode.tensors():
            tensor.record_stream(learning)
        sending.synchronize()
        return episode

    pool = ThreadPoolExecutor(THREADS, initializer=torch.cuda.set_device, initargs=(device,))
    try:
        ahead = deque(pool.submit(send, number) for number in islice(numbers, THREADS))
        for number in numbers:
            ahead.append(pool.submit(send, number))
            yield ahead.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
