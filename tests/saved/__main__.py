import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np

from genicon_models.calibration import Calibration
from genicon_models.folder import write_model
from pipeline.config.loading import load_experiment
from pipeline.stages.simulation import simulate
from tests.helpers import RIG, as_mixture, stored_pairs, train_here

# Between them: one token and several, a ring and an interval, scalars, views, several tasks, tiles,
# point noise and gaps, listed points, bounds and a logarithm, and each network and objective.
EXAMPLES = {
    "rig": (str(RIG), {}, {"patches": 1}),
    "ring": ("conservation_laws", {"grid.x.points": 16}, {"patches": 4}),
    "plane": (
        "darcy",
        {"grid.x.points": 6, "grid.y.points": 8, "observe": {"u": {"noise_per_point": 0.002, "points": 30}}},
        {"patches": 4},
    ),
    "equations": ("reaction_diffusion", {"grid.x.points": 51}, {"network": "least_squares", "depth": 2}),
    "drug": ("pharmacokinetics", {}, {}),
    "shocks": ("conservation_laws", {"grid.x.points": 16}, {"network": "ring", "steps": 100}),
    "experts": ("poisson", {}, {"network": "least_squares", "steps": 100}),
    "contest": ("poisson_noisy", {"grid.x.points": 6}, {"objective": "kl", "network": "compact", "steps": 50}),
    "decoder": ("poisson_noisy", {"grid.x.points": 6}, {"network": "decoder", "objective": "kl", "steps": 50}),
    "encoder": ("poisson_noisy", {"grid.x.points": 6}, {"network": "encoder_decoder"}),
}
CALIBRATIONS = {"drug": Calibration({"forward": {"begun": 9.0}}, {"forward": {"conc": [1.0, 1.2, 0.7]}})}


def save_example(folder, conf, settings, method):
    experiment = load_experiment(conf, {"simulate.operators": 34, "simulate.pairs": 4, **settings})
    store = simulate(experiment, str(folder / "store.zarr"), workers=1)
    training = {"steps": 200, "batch": 8, "width": 32, "depth": 1, **method}
    seen = as_mixture(store) if folder.name == "experts" else [store]
    model = train_here(seen, save_to=folder / "checkpoint", **training)
    model.model.calibration = CALIBRATIONS.get(folder.name, model.model.calibration)
    write_model(folder / "checkpoint", model.model, {})
    answers = []
    for name, task in model.spec.tasks.items():
        *demos, last = stored_pairs(seen[0], name, 3)
        demos = [{variable: demo[variable] for variable in task.variables} for demo in demos]
        asked = {"demos": demos, "question": {variable: last[variable] for variable in task.condition}, "task": name}
        prediction = model.sample(**asked, samples=4096)
        answers.append({"asked": asked, "mean": prediction.mean, "std": prediction.std})
    expected = {
        "identity": store.identity,
        "sums": {name: np.nansum(values, dtype=float) for name, values in store.read(0, experiment.stored).items()},
        "training": training,
        "answers": answers,
    }
    (folder / "expected.json").write_text(json.dumps(expected, default=np.ndarray.tolist))


with tempfile.TemporaryDirectory() as scratch:
    for example in sys.argv[2:] or EXAMPLES:
        save_example(Path(scratch, example), *EXAMPLES[example])
    shutil.make_archive(str(Path(__file__).with_name(sys.argv[1])), "zip", scratch)
