"""A model on disk: safetensors for the weights and JSON for the rest. Opening one runs no code."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict
from hashlib import sha256
from pathlib import Path
from typing import Any

import safetensors.torch

from genicon_models.calibration import Calibration
from genicon_models.errors import InputError
from genicon_models.model import OperatorModel
from genicon_models.networks.building import build_model
from genicon_models.shipped import DESCRIPTION
from genicon_models.spec import ModelSpec

FORMAT_VERSION = 5
WEIGHTS = "model.safetensors"
# What reading damaged files may raise.
DAMAGE = (FileNotFoundError, KeyError, RuntimeError, TypeError, ValueError, safetensors.SafetensorError)


def pack_model(model: OperatorModel, card: Mapping[str, Any]) -> dict[str, bytes]:
    """The folder's files by name. The card says where the model came from."""
    weights = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in model.state_dict().items()})
    description = {
        "format_version": FORMAT_VERSION,
        "weights_sha256": sha256(weights).hexdigest(),
        "card": card,
        "spec": asdict(model.spec),
        "calibration": asdict(model.calibration),
    }
    return {WEIGHTS: weights, DESCRIPTION: json.dumps(description, indent=1).encode()}


def unpack_model(files: Mapping[str, bytes]) -> tuple[OperatorModel, dict[str, Any]]:
    description = json.loads(files[DESCRIPTION])
    if (version := description["format_version"]) > FORMAT_VERSION:
        raise InputError(f"The model has format {version}, newer than this release's. Upgrade genicon.")
    # safetensors has no checksum, and would load a damaged weight as if it were sound.
    if sha256(files[WEIGHTS]).hexdigest() != description["weights_sha256"]:
        raise ValueError(f"{WEIGHTS} fails its checksum")
    if version == 1:
        _migrate_format_1(description["spec"])
    model = build_model(ModelSpec.from_json(description["spec"]))
    model.load_state_dict(safetensors.torch.load(files[WEIGHTS]))
    model.calibration = Calibration(**description.get("calibration", {}))
    return model, description["card"]


def _migrate_format_1(spec: dict[str, Any]) -> None:
    """There a variable had at most one coordinate, and no noise at its points."""
    variables, spec["corrects_completion"] = spec["variables"], True
    for name, old in variables.items():
        axis = {"name": old["coordinate"], "grid": old["grid"], "period": old["period"]}
        variables[name] = {"axes": [axis] if old["coordinate"] else [], "noisy": False}


def write_model(folder: str | os.PathLike[str], model: OperatorModel, card: Mapping[str, Any]) -> None:
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in pack_model(model, card).items():
        Path(folder, name).write_bytes(content)


def read_model(folder: str | os.PathLike[str]) -> tuple[OperatorModel, dict[str, Any]]:
    if not Path(folder, DESCRIPTION).is_file():
        raise InputError(
            f"{folder} is not a model folder: it has no {DESCRIPTION}. "
            "Give the folder that train printed, or pretrained:NAME."
        )
    try:
        return unpack_model({name: Path(folder, name).read_bytes() for name in (DESCRIPTION, WEIGHTS)})
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(f"The model in {folder} is damaged ({error!s:.200}). Copy it again.") from None
