"""A trained model into the registry."""

import importlib.metadata
import shutil
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model, ModelSignature
from mlflow.types import ParamSchema, ParamSpec

from genicon_models.folder import WEIGHTS, pack_model, write_model
from genicon_models.model import OperatorModel
from genicon_models.predictor import DEFAULT_SAMPLES
from genicon_models.shipped import DESCRIPTION, FOLDER
from pipeline.registry.client import RefusedError
from pipeline.registry.models import CHAMPION, champion_of
from pipeline.registry.tracking import Run
from pipeline.runtime.home import Home
from pipeline.runtime.storage import write_bytes

_PIPELINE = Path(__file__).resolve().parent.parent
_SERVING_NEEDS = ("torch", "numpy", "safetensors", "jaxtyping", "pandas", "pyarrow")
_OPTIONS = [
    ParamSpec("samples", "long", DEFAULT_SAMPLES),
    ParamSpec("seed", "long", 0),
    ParamSpec("task", "string", ""),
    ParamSpec("columns", "string", ""),
    ParamSpec("rollout", "long", 0),
    ParamSpec("noise_free", "boolean", False),
]


@dataclass(frozen=True)
class Registered:
    version: str
    champion: str
    folder: str


def register(
    run: Run,
    home: Home,
    model: OperatorModel,
    card: Mapping[str, Any],
    held_out: str,
    score: float,
    contested: bool = True,
) -> Registered:
    """A new version. If the title is `contested`, a champion with a lower `score` on the same `held_out` prompts stays.

    Called again for the same weights after an interruption, it completes the version that it began.
    """
    client, name, files = run.client, card["name"], pack_model(model, card)
    tags = {
        "home": home.root,
        "held_out": held_out,
        "score": repr(score),
        "weights": sha256(files[WEIGHTS]).hexdigest(),
    }
    begun = client.search_model_versions(f"run_id = '{run.id}' and tags.weights = '{tags['weights']}'")
    version = str(begun[0].version) if begun else _create_version(run, model, card, tags)
    folder = home.at("models", name, version)
    for file in (WEIGHTS, DESCRIPTION):
        write_bytes(f"{folder}/{file}", files[file])
    holder = champion_of(client, name)
    beaten = contested and holder and holder.tags.get("held_out") == held_out and float(holder.tags["score"]) < score
    if not beaten:
        client.set_registered_model_alias(name, CHAMPION, version)
    # Last, since other commands take a version that has this tag for finished.
    client.set_model_version_tag(name, version, "recipe", card["recipe"])
    return Registered(version, str(holder.version) if beaten else version, folder)


def _create_version(run: Run, model: OperatorModel, card: Mapping[str, Any], tags: dict[str, str]) -> str:
    client, name = run.client, card["name"]
    logged = client.create_logged_model(run.experiment_id, name, run.id)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings():
        # MLflow's advice is about input examples and type hints, which a table of free columns cannot have.
        warnings.filterwarnings("ignore", category=UserWarning, module="mlflow")
        write_model(draft := Path(scratch, "model"), model, card)
        # The source goes along, so that the model serves where genicon is not installed.
        unwanted = shutil.ignore_patterns(FOLDER.name)
        source = shutil.copytree(FOLDER.parent, f"{scratch}/{FOLDER.parent.name}", ignore=unwanted)
        mlflow.pyfunc.save_model(
            flavour := f"{scratch}/flavour",
            python_model=str(_PIPELINE / "registry" / "pyfunc.py"),
            artifacts={"model": str(draft)},
            code_paths=[str(_PIPELINE), source],
            pip_requirements=[f"{need}=={importlib.metadata.version(need).split('+')[0]}" for need in _SERVING_NEEDS],
            signature=ModelSignature(params=ParamSchema(_OPTIONS)),
            mlflow_model=Model(artifact_path=logged.artifact_location, run_id=run.id, model_id=logged.model_id),
        )
        client.log_model_artifacts(logged.model_id, flavour)
    client.finalize_logged_model(logged.model_id, "READY")
    client.log_outputs(run.id, [LoggedModelOutput(logged.model_id, 0)])
    if not client.search_registered_models(f"name = '{name}'"):
        # Another training may have made it just now. If not, the next call says what is wrong.
        with suppress(RefusedError):
            client.create_registered_model(name, description=card["description"])
    return str(client.create_model_version(name, logged.model_uri, run.id, tags, model_id=logged.model_id).version)
