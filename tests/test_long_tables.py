"""A long table is read in blocks, and gives what it would give whole."""

import numpy as np
import pandas as pd
import pytest

from genicon_models import InputError, load
from pipeline.tables import files
from pipeline.tables.blocks import in_blocks
from pipeline.tables.naming import Naming
from pipeline.tables.prompts import column_names, pose_questions
from tests.helpers import poisson_table

FORMS = {
    "plain.csv": lambda table, path: table.to_csv(path, index=False),
    "marked.csv": lambda table, path: table.to_csv(path, index=False, encoding="utf-8-sig", lineterminator="\r\n"),
    "wide.txt": lambda table, path: table.to_csv(path, index=False, encoding="utf-16", sep="\t"),
    "german.csv": lambda table, path: table.to_csv(path, index=False, encoding="cp1252", sep=";", decimal=","),
    "titled.csv": lambda table, path: path.write_text("Bars\n\n" + table.to_csv(index=False).replace("\n", "\n\n")),
    "indexed.parquet": lambda table, path: table.set_index("prompt").to_parquet(path),
}


@pytest.fixture
def table(poisson_store):
    return poisson_table(poisson_store, [f"Träger {number}" for number in range(30)])


@pytest.fixture
def pose(monkeypatch):
    spec = load("pretrained:poisson_noisy").spec

    def use(sheets):
        blocks = [pose_questions(sheet, spec) for sheet in sheets]
        return len(blocks), [(one.prompt, one.pair, repr(one.demos), repr(one.question)) for b in blocks for one in b]

    def from_file(path, piece_rows=10**6, limit=10**9):
        for name, value in {"PIECE_ROWS": piece_rows, "PIECE_BYTES": 40 * piece_rows, "MAX_BYTES": limit}.items():
            monkeypatch.setattr(files, name, value)
        return in_blocks(path, "it", Naming.of(column_names(spec)), use)

    return from_file


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("piece_rows", [31, 88, 200])
def test_blocks_give_the_questions_of_the_whole_beyond_its_limit(pose, table, tmp_path, name, piece_rows):
    FORMS[name](table, tmp_path / name)
    blocks, questions = pose(tmp_path / name, piece_rows, limit=0)
    assert blocks > 4
    assert (1, questions) == pose(tmp_path / name)


@pytest.mark.parametrize("name", ["plain.csv", "titled.csv", "indexed.parquet"])
def test_a_fault_far_down_names_the_same_row(pose, table, tmp_path, name):
    table.loc[1000, "x"] = 7
    FORMS[name](table, tmp_path / name)
    row = {"plain.csv": 1002, "titled.csv": 2005, "indexed.parquet": 1001}[name]
    for options in ({}, {"piece_rows": 100, "limit": 0}):
        with pytest.raises(InputError, match=f"row {row}: x = 7 is outside"):
            pose(tmp_path / name, **options)


@pytest.mark.parametrize("order", ["shuffled", "demos added below"])
def test_scattered_prompts_are_read_whole_or_refused(pose, table, tmp_path, order):
    scattered = {
        "shuffled": table.iloc[np.random.default_rng(0).permutation(len(table))],
        "demos added below": pd.concat([table, table.query("pair > 2").assign(pair=lambda some: some["pair"] + 9)]),
    }
    scattered[order].to_csv(path := tmp_path / "table.csv", index=False)
    assert pose(path, 100) == pose(path)
    with pytest.raises(InputError, match="rows must follow one another"):
        pose(path, 100, limit=0)
