"""Float32 with all its digits, even in a program or a container that allows TF32 or bfloat16 for other work."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch


@contextmanager
def full_precision() -> Iterator[None]:
    backends: Any = torch.backends
    allowed = [(each, each.fp32_precision) for each in (backends.cuda.matmul, backends.mkldnn.matmul)]
    lowered = [(each, precision) for each, precision in allowed if precision in ("tf32", "bf16")]
    for each, _ in lowered:
        each.fp32_precision = "ieee"
    try:
        # Casts of the weights would otherwise be kept to the end of this block, and so be missing from a CUDA graph.
        with torch.autocast("cpu", enabled=False, cache_enabled=False), torch.autocast("cuda", enabled=False):
            yield
    finally:
        for each, precision in lowered:
            each.fp32_precision = precision
