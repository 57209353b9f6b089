"""All the experiments in turn, as a page and as numbers."""

import importlib.metadata
import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from genicon_models import load
from genicon_models.shipped import PREFIX
from pipeline.report.page import template
from pipeline.reproduction import noisy_poisson, ode, reaction_diffusion, shaped_posteriors
from pipeline.reproduction.recipes import RECIPES
from pipeline.reproduction.retraining import retrain
from pipeline.reproduction.trials import Setting
from pipeline.runtime.console import Progress, now, say
from pipeline.runtime.home import Home

RESULTS, MODELS, PAGE = "reproduction.json", "retrained", "reproduction.html"
STUDIES = (
    ode.table_1,
    ode.figure_4,
    reaction_diffusion.figures_5_and_6,
    noisy_poisson.table_2,
    noisy_poisson.table_2_with_little_data,
    noisy_poisson.equation_32,
    noisy_poisson.theorem_4_2,
    shaped_posteriors.figure_8,
    shaped_posteriors.two_peaks,
)


def gather_models(
    retrained: Sequence[str], home: Home, folder: Path, workers: int | None, device: str
) -> dict[str, str]:
    """Where each model is: shipped, or in `folder` once it has been trained anew."""
    for count, name in enumerate(retrained, start=1):
        say(f"Model {count} of {len(retrained)}: {name}.")
        # A home of their own, or a recipe would extend or clash with the user's store of the same name.
        retrain(name, Home(home.at("reproduction")), folder / name, workers, device)
    return {name: str(folder / name) if name in retrained else PREFIX + name for name in RECIPES}


def write_reproduction(sources: Mapping[str, str], operators: int, seed: int, folder: Path) -> None:
    setting, studies = Setting({name: load(source) for name, source in sources.items()}, operators, seed), []
    with Progress("Reproducing", len(STUDIES)) as progress:
        for study in STUDIES:
            studies.append(study(setting))
            progress.show(len(studies), studies[-1].title)
    targets = [(study, row) for study in studies for row in study.rows if row.target]
    missed = [f"{study.title.split(':')[0]}, {row.label}" for study, row in targets if not row.met]
    headline = f"{len(targets) - len(missed)} of {len(targets)} targets are met."
    about = {"created": now(), "operators": operators, "seed": seed, "verdict": headline, "missed": missed}
    about["genicon"] = importlib.metadata.version("genicon")
    about["retrained"] = [name for name, source in sources.items() if not source.startswith(PREFIX)]
    rows = {study.title: [asdict(row) | {"met": row.met} for row in study.rows] for study in studies}
    (folder / RESULTS).write_text(json.dumps(about | {"studies": rows}, indent=1))
    page = template("reproduction.html").render(about=about, studies=studies, models=setting.models)
    (folder / PAGE).write_text(page, encoding="utf-8")
    say("\n".join([headline, *(f"Missed: {target}." for target in missed)]))
