"""A trained model into the registry."""

import importlib.metadata
import shutil
import tempfile
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mlflow
from mlflow.models import ModelSignature
from mlflow.types import ParamSchema, ParamSpec

from genicon_models.folder import write_model
from genicon_models.model import OperatorModel
from genicon_models.predictor import DEFAULT_SAMPLES
from genicon_models.shipped import FOLDER
from pipeline.registry.models import CHAMPION, champion_of
from pipeline.registry.tracking import Run
from pipeline.runtime.home import Home, filesystem

_PIPELINE = Path(__file__).resolve().parent.parent
_SERVING_NEEDS = ("torch", "numpy", "safetensors", "jaxtyping", "pandas", "pyarrow")
_OPTIONS = [
    ParamSpec("samples", "long", DEFAULT_SAMPLES),
    ParamSpec("seed", "long", 0),
    ParamSpec("task", "string", ""),
]


@dataclass(frozen=True)
class Registered:
    version: str
    champion: str
    folder: str


def register(
    run: Run, home: Home, model: OperatorModel, card: Mapping[str, Any], held_out: str, score: float
) -> Registered:
    """A new version. It becomes champion unless that has a lower `score` on the same `held_out` prompts."""
    name = card["name"]
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        # MLflow's advice is about input examples and type hints, which a table of free columns cannot have.
        warnings.filterwarnings("ignore", category=UserWarning, module="mlflow")
        write_model(draft := Path(scratch, "model"), model, card)
        # The source goes along, so that the model serves where genicon is not installed.
        unwanted = shutil.ignore_patterns(FOLDER.name)
        source = shutil.copytree(FOLDER.parent, f"{scratch}/{FOLDER.parent.name}", ignore=unwanted)
        logged = mlflow.pyfunc.log_model(
            name=name,
            python_model=str(_PIPELINE / "registry" / "pyfunc.py"),
            artifacts={"model": str(draft)},
            code_paths=[str(_PIPELINE), source],
            pip_requirements=[f"{need}=={importlib.metadata.version(need).split('+')[0]}" for need in _SERVING_NEEDS],
            signature=ModelSignature(params=ParamSchema(_OPTIONS)),
        )
        tags = {"home": home.root, "recipe": card["recipe"], "held_out": held_out, "score": repr(score)}
        if not run.client.search_registered_models(f"name = '{name}'"):
            run.client.create_registered_model(name, description=card["description"])
        version = str(
            run.client.create_model_version(name, logged.model_uri, run.id, tags, model_id=logged.model_id).version
        )
        folder = home.at("models", name, version)
        files, path = filesystem(folder)
        files.put(f"{draft}/", path, recursive=True)

    holder = champion_of(run.client, name)
    if holder and holder.tags.get("held_out") == held_out and float(holder.tags["score"]) < score:
        return Registered(version, str(holder.version), folder)
    run.client.set_registered_model_alias(name, CHAMPION, version)
    return Registered(version, version, folder)
