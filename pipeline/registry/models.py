"""From what a user calls a model to the model."""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from genicon_models import load
from genicon_models.errors import InputError, suggest
from genicon_models.folder import WEIGHTS
from genicon_models.predictor import Predictor
from genicon_models.shipped import DESCRIPTION, PREFIX, shipped_models
from pipeline.runtime.home import Home, absolute
from pipeline.runtime.storage import is_remote, read_bytes

CHAMPION = "champion"
_REGISTERED = re.compile(r"(?:models:/)?(?P<name>[\w-]+)(?:@(?P<alias>[\w-]+)|/(?P<version>[0-9]{1,9}))?")


@dataclass(frozen=True)
class FoundModel:
    label: str
    predictor: Predictor
    folder: str = ""  # or pretrained:NAME


def find_model(reference: str | None, home: Home) -> FoundModel:
    """A folder, NAME, models:/NAME@ALIAS, models:/NAME/VERSION or pretrained:NAME. None is the name trained last."""
    if reference is None:
        return _from_registry(home, None, None, None)
    if reference.startswith(PREFIX):
        return FoundModel(reference, load(reference), reference)
    if is_remote(reference):
        with tempfile.TemporaryDirectory() as copy:
            for name in (DESCRIPTION, WEIGHTS):
                if (content := read_bytes(f"{absolute(reference)}/{name}")) is None:
                    raise InputError(f"{reference} is not a model folder. Give the folder that train printed.")
                Path(copy, name).write_bytes(content)
            return FoundModel(reference, load(copy), reference)
    match = _REGISTERED.fullmatch(reference)
    if match and not Path(reference, DESCRIPTION).exists():
        return _from_registry(home, match["name"], match["alias"], match["version"])
    if reference.startswith("models:"):
        raise InputError(f"{reference}: write models:/NAME@champion or models:/NAME/VERSION.")
    return FoundModel(absolute(reference), load(absolute(reference)), absolute(reference))


def champion_of(client: Any, name: str) -> Any:
    version = client.get_registered_model(name).aliases.get(CHAMPION)
    return client.get_model_version(name, version) if version else None


def _from_registry(home: Home, name: str | None, alias: str | None, version: str | None) -> FoundModel:
    unknown = f"There is no model {f'named {name!r} ' if name else ''}in {home.root}."
    train_one = f"Train one: {home.command('run', 'poisson_noisy')}"
    if name in shipped_models():
        unknown += f" The one that comes with genicon is {PREFIX}{name}."
    if home.tracking_uri.startswith("sqlite:///") and not Path(home.tracking_uri.removeprefix("sqlite:///")).exists():
        raise InputError(f"{unknown} {train_one}")

    import mlflow

    from pipeline.registry.client import open_client

    client = open_client(home)
    if name is None:
        # A shared server also holds other people's models.
        latest = client.search_model_versions("tags.recipe != ''", order_by=["creation_timestamp DESC"])
        if not (name := next((found.name for found in latest if found.tags.get("home") == home.root), None)):
            raise InputError(f"{unknown} {train_one}")
    if not (matches := client.search_registered_models(f"name = '{name}'")):
        known = [model.name for model in client.search_registered_models()]
        raise InputError(f"{unknown} {suggest(name, known) if known else train_one}")
    versions = sorted(int(found.version) for found in client.search_model_versions(f"name = '{name}'"))
    version = version or client.get_registered_model(matches[0].name).aliases.get(alias or CHAMPION)
    if version is None or int(version) not in versions:
        asked = f"version {version}" if version else f"alias @{alias or CHAMPION}"
        raise InputError(f"The model {name} has no {asked}. Its versions are {versions}: use models:/{name}/VERSION.")
    label = f"models:/{name}/{int(version)}"
    with tempfile.TemporaryDirectory() as copy:
        try:
            source = f"{client.get_model_version_download_uri(name, str(version))}/artifacts/model"
            predictor = load(mlflow.artifacts.download_artifacts(source, dst_path=copy))
            return FoundModel(label, predictor, home.at("models", name, str(int(version))))
        except mlflow.MlflowException as error:
            raise InputError(
                f"The files of {label} cannot be read: {error.message:.200}\nGive a model folder."
            ) from None
