"""In-context operator networks: ICON predicts the posterior predictive's mean, and GenICON samples it."""

import os
from typing import TYPE_CHECKING

from genicon_models.errors import InputError
from genicon_models.shipped import PREFIX, shipped_model

if TYPE_CHECKING:
    import genicon_models.predictor

__all__ = ["InputError", "load"]


def load(folder: str | os.PathLike[str], device: str = "cpu") -> "genicon_models.predictor.Predictor":
    """The model saved in `folder`, or the one shipped as "pretrained:NAME", ready to sample."""
    # Imported late, so that commands can check their input without waiting for torch.
    from genicon_models.folder import read_model
    from genicon_models.predictor import Predictor

    if isinstance(folder, str) and folder.startswith(PREFIX):
        folder = shipped_model(folder.removeprefix(PREFIX))
    model, card = read_model(folder)
    return Predictor(model.to(device), card)
