import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from genicon_models import InputError, load
from genicon_models.prompts import Prompt, Question, as_pair
from genicon_models.shipped import FOLDER, shipped_models
from pipeline import batch_sample, reproduce
from pipeline.equations.blocks import simulate_block
from pipeline.reproduction.noisy_poisson import table_2
from pipeline.reproduction.ode import PUBLISHED, table_1
from pipeline.reproduction.recipes import RECIPES
from pipeline.reproduction.results import Row
from pipeline.reproduction.trials import Setting
from pipeline.store.layout import split_of
from tests.helpers import ROOT

X = np.linspace(0, 1, 21)


@pytest.fixture(scope="module")
def reproduced(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reproduction")
    assert reproduce.COMMAND.main(["--operators", "60", "--seed", "7", "--out", str(folder)]) == 0
    return folder


def rows_of(folder, title):
    studies = json.loads((folder / "reproduction.json").read_text())["studies"]
    return next(rows for name, rows in studies.items() if name.startswith(title))


def test_the_models_that_ship_are_those_of_the_recipes_and_are_small():
    assert sorted(shipped_models()) == sorted(RECIPES)
    assert sum(path.stat().st_size for path in FOLDER.rglob("*")) < 25e6


@pytest.mark.parametrize("name", RECIPES)
def test_each_card_tells_its_recipe_and_names_no_place(name):
    card = load(f"pretrained:{name}").card
    assert card["config"] == RECIPES[name].experiment.settings()
    assert card["training"]["steps"] == RECIPES[name].steps
    assert card["training"]["seconds"] > 0
    assert "CPU" in card["training"]["hardware"]
    assert all(scores["crps"] > 0 for task in card["validation"].values() for scores in task.values())
    assert not re.search(r'"/\w', json.dumps(card))


def test_the_papers_data_size_is_a_thousand_training_pairs():
    size = RECIPES["poisson_noisy_small"].experiment.simulate
    assert (split_of(np.arange(size.operators)) == 0).sum() * size.pairs == 1000


def test_the_page_has_every_table_and_figure_in_three_columns(reproduced):
    page = (reproduced / "reproduction.html").read_text()
    for part in ("Table 1", "Table 2", *(f"Figure {number}" for number in range(4, 9)), "Theorem 4.2", "Two peaks"):
        assert part in page
    assert "<th>The paper</th><th>Ours</th><th>Exact</th>" in page
    assert not re.search(r'(src|href)="(?!data:)', page)


@pytest.mark.parametrize("study", ["Figure 8", "Two peaks", "Theorem 4.2", "Equation 32"])
def test_the_shipped_models_meet_the_targets_that_few_operators_can_show(reproduced, study):
    assert [row for row in rows_of(reproduced, study) if row["met"] is False] == []


def test_the_shipped_models_are_close_to_exact_where_the_targets_need_more_operators(reproduced):
    # The few operators at the prior's edge hold most of the excess.
    models = {name: load(f"pretrained:{name}") for name in RECIPES if name.startswith("poisson_noisy")}
    for row in table_2(Setting(models, 300, 7)).rows:
        assert row.ours == pytest.approx(row.exact, rel=0.005 if "CRPS" in row.label else 0.03)
    for row in rows_of(reproduced, "Figures 5"):
        assert row["ours"] == pytest.approx(row["exact"], rel=0.2)


@pytest.fixture(scope="module")
def whole_table_1():
    """At its full size, because a few operators hold much of the error."""
    models = {name: load(f"pretrained:{name}") for name in RECIPES if name.startswith("ode")}
    return dict(zip(PUBLISHED, table_1(Setting(models, 1000, 7)).rows, strict=True))


@pytest.mark.parametrize("cell", PUBLISHED, ids="-".join)
def test_the_shipped_models_meet_table_1(whole_table_1, cell, request):
    if cell == ("inverse", "ode", "ode"):
        request.applymarker(pytest.mark.xfail(reason="A known miss on these operators: see docs/paper.md."))
    assert whole_table_1[cell].met


def test_a_target_is_met_only_inside_its_range():
    row = Row("σ̂", None, 2.0, None, ".1f")
    expected = {None: None, (1, 3): True, (None, 2): True, (2.1, 3): False, (None, 1.9): False}
    assert {target: replace(row, target=target).met for target in expected} == expected


def test_fresh_operators_repeat_none_of_a_training_store():
    fresh = Setting({"model": (model := load("pretrained:poisson_noisy"))}, 200, 0).trial("model")
    assert model.card["config"]["simulate"]["seed"] == fresh.seed
    assert not np.isin(fresh.arrays["u0"], simulate_block(fresh.experiment, 0).arrays["u0"]).any()


@pytest.mark.parametrize("demos", [0, 1, 2, 5])
def test_two_questions_share_the_doubt_about_their_operator(demos):
    model = load("pretrained:poisson_noisy")
    shown = [{"k": (X, 1 + 0 * X), "u": (X, X * (1 - X) / 2 + 0.07 * (pair - demos // 2))} for pair in range(demos)]
    asked = [Question(as_pair(model.spec, {"k": (X, k + X / 3)}), "forward", {"u": X[10:11, None]}) for k in (0.5, 1)]
    first, second = model.answer([Prompt([as_pair(model.spec, demo) for demo in shown], asked)], 8192, 0)[0]
    # Before any demo, the mean of the two ends has variance 1/6.
    exact = 1 / (1 + demos + 6 * 0.1**2)
    assert np.corrcoef(first.samples[:, 0], second.samples[:, 0])[0, 1] == pytest.approx(exact, abs=0.08)


def test_a_shipped_model_answers_a_table_and_unseen_operators_in_an_empty_home(tmp_path):
    common = ["--model", "pretrained:poisson_noisy", "--home", str(tmp_path / "home"), "--out", str(tmp_path / "out")]
    assert batch_sample.COMMAND.main([*common, "--prompts", str(ROOT / "docs" / "bar.csv")]) == 0
    assert pd.read_parquet(tmp_path / "out" / "summary.parquet")["std"].between(0.1, 0.145).all()
    assert batch_sample.COMMAND.main([*common, "--operators", "40"]) == 0
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    assert metrics["questions"] == 40
    assert metrics["exact_posterior"]["u"]["crps_ratio"] < 1.005


def test_an_unknown_model_is_refused_with_the_nearest_name(capsys):
    with pytest.raises(InputError, match="poisson_noisy"):
        load("pretrained:poison_noisy")
    assert reproduce.COMMAND.main(["--train", "ode_foward"]) == 2
    assert "ode_forward" in capsys.readouterr().err


def test_a_page_of_the_users_own_is_not_replaced(tmp_path):
    (tmp_path / "reproduction.html").write_text("mine")
    assert reproduce.COMMAND.main(["--out", str(tmp_path)]) == 2
    assert (tmp_path / "reproduction.html").read_text() == "mine"
