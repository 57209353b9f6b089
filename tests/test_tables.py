import re

import pandas as pd
import pytest

from genicon_models import InputError
from pipeline.tables.files import read_sheet
from pipeline.tables.prompts import column_names, parse_points, pose_questions

CLEAN = """prompt,pair,x,k,u
Träger,1,0.00,0.91,-0.38
Träger,1,0.04,0.93,-0.37
Träger,1,0.08,0.95,
Träger,2,0.50,0.47,
Träger,2,0.00,0.42,
"""
EXPECTED = [
    (
        "Träger",
        "2",
        [{"k": [[0, 0.04, 0.08], [0.91, 0.93, 0.95]], "u": [[0, 0.04], [-0.38, -0.37]]}],
        {"k": [[0, 0.5], [0.42, 0.47]]},
        {"u": [0.5, 0]},
    )
]


def pose(model, path, **options):
    def plain(pair):
        return {name: [part.ravel().tolist() for part in reading] for name, reading in pair.items()}

    return [
        (
            one.prompt,
            one.pair,
            list(map(plain, one.demos)),
            plain(one.question.given),
            {name: at.ravel().tolist() for name, at in one.question.at.items()},
        )
        for one in pose_questions(read_sheet(path, str(path), column_names(model.spec)), model.spec, **options)
    ]


@pytest.fixture
def pose_text(tmp_path):
    def from_text(model, text, **options):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return pose(model, tmp_path / "table.csv", **options)

    return from_text


SAVED = {
    "clean": CLEAN,
    "byte-order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "whole numbers with a point": CLEAN.replace(",2,", ",2.0,"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "UTF-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "title and blank rows": "Bars, k and u,,,\n,,,,\n" + CLEAN.replace("\nTräger,2", "\n\n,,,,\nTräger,2"),
    "case and spaces": CLEAN.replace("prompt,pair,x,k,u", "Prompt,PAIR ,X,K,U").replace(",", " , "),
    "NA and a true minus": CLEAN.replace(",\n", ",NA\n").replace("-", "−"),
    "extra columns": "".join(f"{line},{'note' if 'pair' in line else 'fine'}\n" for line in CLEAN.splitlines()),
    "trailing commas": CLEAN.replace("\n", ",,\n"),
    "a repeated header and row": CLEAN + "".join(CLEAN.splitlines(keepends=True)[:2]),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(poisson_model, pose_text, form):
    assert pose_text(poisson_model, SAVED[form]) == EXPECTED


def test_excel_and_parquet_read_the_same(poisson_model, tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN)
    frame = pd.read_csv(tmp_path / "clean.csv").astype({"pair": float})
    frame.set_index("prompt").to_parquet(tmp_path / "table.parquet")
    with pd.ExcelWriter(tmp_path / "table.xlsx") as book:
        pd.DataFrame({"Notes": ["rig 4"]}).to_excel(book, sheet_name="about")
        frame.to_excel(book, sheet_name="runs", startrow=2, startcol=1)
    assert pose(poisson_model, tmp_path / "table.parquet") == pose(poisson_model, tmp_path / "table.xlsx") == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("0.93", "high"), "row 3: k is 'high', which is not a plain finite number"),
        ("Title\n\n" + CLEAN.replace("0.93", "inf"), "row 5: k is 'inf'"),
        (CLEAN.replace("0.93", "1e999"), "row 3: k is infinite"),
        (CLEAN.replace("0.50", "50"), "row 5: x = 50 is outside the model's domain"),
        (CLEAN.replace("0.04", ""), "row 3: k is given, but not its x"),
        (CLEAN.replace("0.04", "0.00"), "row 3: this pair already has another value of k at this x"),
        (CLEAN.replace("Träger,1,0.04", "Träger,,0.04"), "row 3: the pair is not named"),
        (CLEAN.replace("Träger,1,0.04", ",1,0.04"), "row 3: the prompt is not named"),
        (CLEAN.replace("0.93", "0,93"), "row 3: there are more cells than the header has names"),
        (CLEAN.replace("0.93", '"0,93"'), "row 3: k is '0,93', while other cells use a point"),
        ('pair,x,k,u\n1,0,"1,234",\n', "could mark decimals or thousands"),
        (CLEAN.replace(",k,", ",load,"), "has no column 'k'"),
        (CLEAN.replace("prompt,", "U,"), "two columns are named 'u'"),
        (CLEAN.replace(",\n", ",1\n"), "asks no question"),
        ("pair,x,k,u\n", "asks no question"),
        (CLEAN + "Träger,3,0.1,,0.2\n", "row 7: pair '3': a question needs values of k"),
        ("1,2,3\n", "no row names the columns"),
        ("", "no row names the columns"),
    ],
)
def test_a_fault_names_its_row_and_cause(poisson_model, pose_text, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        pose_text(poisson_model, text)


def test_a_role_marks_a_half_finished_question(poisson_model, pose_text):
    ((_, _, demos, given, at),) = pose_text(poisson_model, "pair,role,x,k,u\n1,Question,0,1,0.5\n1,,1,1,\n")
    assert (demos, given["u"], at) == ([], [[0], [0.5]], {"u": [1]})


def test_questions_keep_their_order_of_first_appearance(poisson_model, pose_text):
    posed = pose_text(poisson_model, "prompt,pair,x,k,u\nb,9,0,1,\na,9,0,1,\nb,1,0,1,\nb,9,1,1,\na,2,0,1,1\n")
    assert [(prompt, pair, len(demos)) for prompt, pair, demos, *_ in posed] == [
        ("b", "9", 0),
        ("a", "9", 1),
        ("b", "1", 0),
    ]


def test_the_empty_column_chooses_the_task(shock_model, pose_text):
    posed = pose_text(shock_model, "pair,x,u,u_next\nseen,0,1,2\nlater,0.1,1,\nearlier,0.2,,1\n")
    assert [(pair, at) for _, pair, _, _, at in posed] == [("later", {"u_next": [0.1]}), ("earlier", {"u": [0.2]})]


def test_a_scalar_may_be_repeated_or_given_once(rig_model, pose_text):
    text = "pair,x,load,ambient,u,peak\n1,0,1,300,,\n1,2,1,{},,\n"
    assert pose_text(rig_model, text.format(300)) == pose_text(rig_model, text.format(""))
    assert pose_text(rig_model, text.format(""))[0][3:] == (
        {"load": [[0, 2], [1, 1]], "ambient": [[], [300]]},
        {"u": [0, 2], "peak": []},
    )
    with pytest.raises(InputError, match="another value of ambient"):
        pose_text(rig_model, text.format(301))


def test_at_moves_the_questions(poisson_model, pose_text):
    assert pose_text(poisson_model, CLEAN, at=parse_points(["x=0:0.3:0.1"], poisson_model.spec))[0][4] == {
        "u": [0, 0.1, 0.2, 0.3]
    }
    for text in ("x=0:1:0", "x=0:1:1e-9", "x=1:0:1", "x=0:1:11", "x=a", "t=1"):
        with pytest.raises(InputError, match="--at"):
            parse_points([text], poisson_model.spec)


@pytest.mark.parametrize("name", ["Roë Bôsü-Doçmäbé", "rig ✅", "Опыт"])
def test_names_keep_their_letters(poisson_model, pose_text, name):
    assert pose_text(poisson_model, CLEAN.replace("Träger", name))[0][0] == name


def test_a_formulas_error_is_not_taken_for_an_empty_cell(poisson_model, tmp_path):
    pd.DataFrame({"pair": [1], "x": [0], "k": [1], "u": ["#DIV/0!"]}).to_excel(tmp_path / "table.xlsx")
    with pytest.raises(InputError, match="row 2: u is '#ERROR'"):
        pose(poisson_model, tmp_path / "table.xlsx")
