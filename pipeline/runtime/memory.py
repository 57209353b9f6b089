"""Keeping freed memory for the next block, in a process that makes the same large arrays over and over."""

import ctypes
import platform
from functools import cache

# glibc's names for them.
M_TRIM_THRESHOLD, M_TOP_PAD, M_MMAP_THRESHOLD = -1, -2, -3


@cache
def reuse_freed_memory() -> None:
    """glibc would hand each back to the system, and faulting its pages in again costs as much as a quick solver."""
    if platform.libc_ver()[0] == "glibc":
        for setting, size in {M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**28, M_TOP_PAD: 2**26}.items():
            ctypes.CDLL(None).mallopt(setting, size)
