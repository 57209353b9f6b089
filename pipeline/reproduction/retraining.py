"""Training a shipped model anew, by its recipe."""

from pathlib import Path

from genicon_models.folder import write_model
from pipeline.registry.models import find_model
from pipeline.reproduction.recipes import RECIPES
from pipeline.runtime.home import Home
from pipeline.stages.recalibration import recalibrate
from pipeline.stages.whole import simulate_and_train

# Of a calibration.
OPERATORS, SAMPLES = 200, 64


def retrain(name: str, home: Home, folder: Path, workers: int | None, device: str) -> None:
    """Writes the model to `folder` as it would be shipped: its card names no place on this machine."""
    recipe = RECIPES[name]
    trained = simulate_and_train(recipe.experiment, home, recipe.task, name, workers, device)
    found = find_model(trained.uri, home)
    if recipe.calibrated:
        data = [store.location for store in trained.lesson.stores]
        found = find_model(recalibrate(found, data, OPERATORS, name, home, SAMPLES).folder, home)
    predictor = found.predictor
    card = {key: value for key, value in predictor.card.items() if key != "run"}
    card["data"] = [{key: value for key, value in store.items() if key != "location"} for store in card["data"]]
    write_model(folder, predictor.model, card)
