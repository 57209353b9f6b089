"""SOAP, with less overhead for each of the many small matrices that these networks have."""

from typing import Any

import pytorch_optimizer
from torch import Tensor


class Soap(pytorch_optimizer.SOAP):
    def project(self, grad: Tensor, state: dict[str, Any], project_type: str = "forward", **options: Any) -> Tensor:  # type: ignore[override]
        """Plain products. The general form, for any number of axes, takes four times as long at these sizes."""
        if grad.dim() == 1:
            return grad
        left, right = state["Q"]
        if not (len(left) and len(right)):
            return super().project(grad, state, project_type=project_type, **options)
        return left.T @ grad @ right if project_type == "forward" else left @ grad @ right.T
