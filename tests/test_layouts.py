"""Tables as people lay them out, through the command line."""

import io
import json
import re
import shlex

import numpy as np
import openpyxl
import pandas as pd
import pytest

from genicon_models import load
from pipeline.cli import COMMANDS
from pipeline.config.loading import load_experiment, parse_override
from pipeline.stages import sampling

MODEL = "pretrained:pharmacokinetics"
LONG = """pair,t,dose,conc
Ann,0.5,4,5.1
Ann,2,4,8.2
Ann,12,4,3.3
Bo,0.5,5,4.4
Bo,2,5,
Bo,12,5,4.6
Cy,0.5,4.5,
Cy,2,4.5,
Cy,12,4.5,
"""
WIDE = """Time,Ann,Bo,Cy
dose,4,5,4.5
0.5,5.1,4.4,
2,8.2,,
12,3.3,4.6,
"""
LAYOUTS = {
    "usual names": (LONG.replace("pair,t,dose", " Subject ,TIME,Dose"), ""),
    "the model's units": (LONG.replace("t,dose,conc", "Time (h),dose [mg/kg],conc(mg/L)"), ""),
    "own names": (
        LONG.replace("pair,t,dose,conc", 'Id,"Hours, since",dose,Cp'),
        "--columns 'id=pair,Hours, since=t' --columns Cp=conc",
    ),
    "an own name over ours": (
        re.sub(r"(?m)$(?<!\n)", ",7", LONG).replace("t,dose,conc,7", "h,dose,conc,t"),
        "--columns h=t",
    ),
    "wide": (WIDE, ""),
    "wide, as a German spreadsheet saves it": ("Studie 7\n\n" + WIDE.replace(",", ";").replace(".", ","), ""),
    "wide with notes and blank rows": (WIDE.replace("Cy", "Cy,Notes").replace("2,8.2,,", "\n2,8.2,NA,,tube broke"), ""),
    "wide with statistics and the model's units": (
        "Time,Ann (mg/L),Bo,Cy,Mean,SD,Notes\n"
        "dose,4,5,4.5\n0.5,5.1,4.4,,4.75,0.5\n2,8.2,.,,8.2\n12,3.3,4.6,,3.95,0.9\n",
        "",
    ),
    "wide with own names": (WIDE.replace("Time", "Hours").replace("dose", "Amount"), "--columns Hours=t,Amount=dose"),
    "wide with two columns a run": (
        "t,Ann dose,Ann conc,dose_Bo,conc_Bo,Cy: Dose,Cy: Conc\n0.5,4,5.1,5,4.4,4.5,\n2,,8.2,,,,\n12,,3.3,,4.6,,\n",
        "",
    ),
}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # Drawing the page takes most of the time, and has tests of its own.
    page = sampling.render_report

    def answer(text, options="", status=0, model=MODEL, name="table.csv", report=False):
        monkeypatch.setattr(sampling, "render_report", page if report else lambda *_: "")
        if text is not None:
            (tmp_path / name).write_text(text, encoding="utf-8")
        arguments = ["--model", model, "--prompts", name, "--out", "out", *shlex.split(options)]
        assert COMMANDS["batch-sample"].main(arguments) == status
        return pd.read_parquet("out/summary.parquet") if status == 0 else None

    return answer


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_layout_gives_the_same_answer(run, name):
    pd.testing.assert_frame_equal(run(*LAYOUTS[name]), run(LONG))


def test_a_wide_sheet_from_excel(run):
    book = openpyxl.Workbook()
    for row in [
        ["Study 7"],
        ["Time", "Ann", "Bo", "Cy"],
        ["dose", 4, 5, 4.5],
        [0.5, 5.1, 4.4],
        [2, 8.2],
        [12, 3.3, 4.6],
    ]:
        book.active.append(row)
    book.save("study.xlsx")
    pd.testing.assert_frame_equal(run(None, name="study.xlsx"), run(LONG))


def test_a_wide_sheet_of_runs_alone_takes_the_rest_from_options(run):
    same_dose = re.sub(r",(5|4\.5),", ",4,", LONG)
    pd.testing.assert_frame_equal(run(WIDE.replace("dose,4,5,4.5\n", ""), "--given dose=4"), run(same_dose))


def test_a_wide_sheet_marks_a_half_finished_run_in_a_row(run):
    summary = run(WIDE + "role,,question,\n")
    assert summary[["pair", "t"]].to_numpy().tolist() == [["Bo", 2], ["Cy", 0.5], ["Cy", 2], ["Cy", 12]]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (LONG.replace("pair", "Id"), "", "no column 'pair'. Add it, or say which it is, as in --columns YOURS=pair"),
        (LONG.replace(",t,", ",Time (min),"), "", "no column 't'"),
        (LONG, "--columns Hours=t", "has no column 'hours'"),
        (LONG, "--columns t=Time", "write YOURS=OURS"),
        (LONG, "--columns t", "write YOURS=OURS"),
        (LONG, "--given dose=4", "has dose already"),
        (LONG, "--given dose=four", "write it as dose=1.5"),
        (LONG, "--leave-one-out --at t=1", "takes no --at"),
        (LONG.replace("Bo,", "Ann,").replace(",5,", ",4,"), "", "row 5: this pair already has another value of conc"),
        (WIDE.replace("8.2", "high"), "", "row 4, run 'Ann': conc is 'high'"),
        (WIDE.replace("8.2", "inf"), "", "row 4, run 'Ann': conc is 'inf'"),
        (WIDE.replace("dose,4,5,4.5\n", ""), "", "no column 'dose'"),
        (WIDE.replace("4,5,4.5", "4,,4.5"), "", "pair 'Bo'"),
        (WIDE.replace("Ann", "Ann (umol/L)"), "", "names units that are not the model's"),
        (WIDE.replace("Time", "Hours"), "", "no column 't'. Say which it is, as in --columns YOURS=t"),
        (WIDE.replace("4.4", "4.4 mg/L").replace("4.6", "4.6 mg/L"), "", "run 'Bo': conc is '4.4 mg/L'"),
        (WIDE.replace("dose,4,5", "dose,4,five"), "", "row 2, run 'Bo': dose is 'five'"),
        (WIDE + "dose,1,2,3\n", "", "dose is given twice"),
        (WIDE.replace("Bo", "Ann"), "", "two columns give conc for 'Ann'"),
        (WIDE.replace("0.5,5.1,4.4,", "0.5,5.1,4.4,3"), "", "asks no question"),
    ],
)
def test_a_table_that_cannot_be_understood_says_why(run, text, options, message, capsys):
    run(text, options, status=2)
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "text", "beyond"),
    [
        (MODEL, LONG.replace(",12,", ",70,"), 70),
        ("pretrained:poisson_noisy", "pair,x,k,u\n1,-0.25,1,\n1,1.5,1,\n", -0.25),
    ],
)
def test_a_point_outside_the_domain_gets_a_command_that_would_hold_it(run, model, text, beyond, capsys):
    run(text, status=2, model=model)
    error = capsys.readouterr().err
    assert re.search(rf"row \d: \w = {beyond} is outside", error)
    _, verb, conf, *options = shlex.split(error.splitlines()[-1])
    (axis,) = load_experiment(conf, dict(map(parse_override, options[1::2]))).grid.values()
    positions = pd.read_csv(io.StringIO(text)).iloc[:, 1]
    assert (verb, axis.start <= positions.min(), positions.max() <= axis.end) == ("run", True, True)


def test_leave_one_out_scores_each_pair_from_the_others(run, tmp_path):
    summary = run(LONG, "--leave-one-out", report=True)
    assert summary[["pair", "truth"]].to_numpy().tolist() == [
        ["Ann", 5.1],
        ["Ann", 8.2],
        ["Ann", 3.3],
        ["Bo", 4.4],
        ["Bo", 4.6],
    ]
    direct = load(MODEL).sample([{"dose": 4, "conc": ([0.5, 2, 12], [5.1, 8.2, 3.3])}], {"dose": 5}, at=[0.5, 12])
    np.testing.assert_allclose(summary["q95"][3:], direct.quantile(0.95), rtol=1e-4)
    assert json.loads((tmp_path / "out" / "metrics.json").read_text())["scores"]["conc"]["questions"] == 2
    assert "of your pairs, each predicted from the others" in (tmp_path / "out" / "report.html").read_text()


def test_observables_lead_the_report_and_no_hit_is_not_zero(run, tmp_path, capsys):
    run(LONG, "--exceed 'max(conc) > 500'", report=True)
    rows, page = pd.read_csv("out/observables.csv"), (tmp_path / "out" / "report.html").read_text()
    assert rows["expression"].tolist() == ["max(conc) > 500", *load_experiment("pharmacokinetics").report.observables]
    assert rows.loc[0, ["probability", "hits", "chance"]].tolist() == [3 / 256, 0, "below 3/256"]
    assert page.index("below 3/256") < page.index("<img")
    assert "chance below 3/256" in capsys.readouterr().err


def test_the_noise_free_solution_has_the_same_mean_and_less_spread(run):
    measured, solution = run(LONG, "--samples 8192"), run(LONG, "--samples 8192 --noise-free")
    np.testing.assert_allclose(solution["mean"], measured["mean"])
    assert (solution["std"] < measured["std"]).all()


@pytest.mark.parametrize("name", ["blank.csv", "blank.xlsx"])
def test_a_template_can_be_filled_in_and_replaces_no_file(run, name, capsys):
    assert COMMANDS["template"].main([MODEL, "--out", name]) == 0
    assert "conc: in mg/L" in capsys.readouterr().err
    blank = pd.read_csv(name) if name.endswith("csv") else pd.read_excel(name)
    assert blank.empty
    filled = pd.read_csv(io.StringIO(LONG)).reindex(columns=blank.columns)
    (filled.to_csv if name.endswith("csv") else filled.to_excel)(name, index=False)
    assert COMMANDS["template"].main([MODEL, "--out", name]) == 2
    pd.testing.assert_frame_equal(run(None, name=name), run(LONG))


@pytest.mark.parametrize(
    ("text", "remark"),
    [
        ("t,A,Mean,B\npower,60,,70\n0,21,21,\n9,40,40,\n60,70,70,\n", "Read as runs: A, B.\nColumns not used: Mean."),
        ("pair,t,power,temperature\nA,0,60,\nA,30,0,\nA,60,,\n", "gives power at 2 points, for t from 0 to 30"),
        ("t,A,B\npower,60,70\n0,21,\n9,,\n60,,\n", "just one reading of temperature"),
    ],
)
def test_what_may_have_been_meant_otherwise_is_pointed_out(run, text, remark, capsys):
    run(text, "--given Ambient=21 --given start=21", model="pretrained:thermal")
    assert remark in capsys.readouterr().err
