"""The trained models that come with the package."""

from pathlib import Path

from genicon_models.errors import InputError, suggest

# In every model folder. It is named here because commands list the shipped ones without importing torch.
DESCRIPTION = "model.json"
PREFIX = "pretrained:"
FOLDER = Path(__file__).with_name("pretrained")


def shipped_models() -> dict[str, Path]:
    return {path.parent.name: path.parent for path in sorted(FOLDER.glob(f"*/{DESCRIPTION}"))}


def shipped_model(name: str) -> Path:
    if name not in (models := shipped_models()):
        raise InputError(f"There is no model {PREFIX}{name}. {suggest(name, models)}")
    return models[name]
