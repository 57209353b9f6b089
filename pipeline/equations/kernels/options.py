"""Numba's options for every kernel."""

from typing import Any

# Arithmetic may be reordered and fused, but NaN and infinity keep their meaning: they mark a failed solve.
FAST: dict[str, Any] = {"fastmath": {"reassoc", "contract", "arcp", "nsz"}, "error_model": "numpy", "nogil": True}
