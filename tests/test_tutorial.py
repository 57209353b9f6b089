"""The tutorial's files and commands as they are written, but on a small budget."""

import json
import re
from pathlib import Path

import pandas as pd
import pytest

from tests.helpers import ROOT
from tests.watching import User

PAGE = (ROOT / "docs" / "tutorial.md").read_text()


def blocks(language, page=PAGE):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("tutorial"))
    (user.work / "spring.yaml").write_text(*blocks("yaml"))
    (user.work / "runs.csv").write_text(*blocks("csv"))
    smaller = " --operators 2000 --steps 300 --set train.batch=32 --set train.depth=2 --workers 2"
    return user, [user.run(line.strip() + smaller * line.startswith("genicon run")) for line in blocks("sh")]


def test_the_preview_draws_and_estimates_without_ray(followed):
    preview = followed[1][0]
    assert "<svg" in Path(preview.out.strip()).read_text()
    assert re.search(r"30,000 operators × 16 pairs would take 354MB, and about \d+ s", preview.err)
    assert len(preview.processes) == 1


@pytest.mark.parametrize(("step", "variable"), [(1, "y"), (2, "force")], ids=["forward", "inverse"])
def test_both_tasks_are_learned_and_reported(followed, step, variable):
    scores = json.loads(Path(followed[1][step].out.strip()).with_name("metrics.json").read_text())["scores"][variable]
    assert scores["relative_error"] < 0.5
    assert 0.8 < scores["coverage_90"] < 0.97


def test_the_table_is_answered(followed):
    answer = followed[0].work / "answer"
    summary = pd.read_csv(answer / "summary.csv")
    assert (len(summary), summary["trusted"].all()) == (61, True)
    assert 0 < pd.read_csv(answer / "observables.csv")["probability"].item() < 1


def test_the_page_from_a_spreadsheet_to_a_report(tmp_path):
    user, page = User(tmp_path), (ROOT / "docs" / "measurements.md").read_text()
    assert blocks("csv", page) == [(ROOT / "docs" / "rig.csv").read_text()]
    (user.work / "rig.csv").write_text(*blocks("csv", page))
    for line in blocks("sh", page):
        user.run(line.strip())
    assert json.loads((user.work / "check" / "metrics.json").read_text())["scores"]["temperature"]["rmse"] < 1
    today, following = pd.read_csv(user.work / "answer" / "observables.csv").dropna().itertuples()
    assert (today.pair, 0.05 < today.probability < 0.95, following.chance) == ("Today", True, "below 3/256")
    assert today.trusted
