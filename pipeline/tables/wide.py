"""A sheet with a column for each run, as a table with a row for each point of each run."""

import re
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from genicon_models.errors import InputError
from genicon_models.spec import ModelSpec
from pipeline.tables.cells import Sheet, as_text, is_prose, plain_name

_GAP = r"[\s_:./-]+"
_NO_RUN = r"(mean|average|avg|median|sd|st\.?d(ev)?|se|sem|cv|min|max|sum|total|n|notes?|comments?|remarks?)(\W.*)?"
# As in "S1 (umol/L)", and not "Run 1 (25 W)" or "Ann (fasted)".
_UNITS = r".*?\s*([(\[]([^\d()]*[°/%][^()]*|(deg ?)?[kcf]|[mµμunp]m)[)\]])"
# By run, and by variable.
Runs = dict[str, dict[str, pd.Series]]


def lengthened(sheet: Sheet, spec: ModelSpec, meanings: Mapping[str, str], task: str | None) -> Sheet:
    """The sheet itself, unless it is wide: it has no column of pairs, and no point on two of its rows.

    A column such as `Run1` holds a run's first QoI, and `Run1 power` another variable. One that names only a variable
    is shared by all runs. A row that has a variable's name, or `role`, in place of its coordinate gives each run's.
    """
    coordinates = list(filter(sheet.has, spec.coordinates))
    if sheet.has("pair") or not coordinates:
        return sheet
    text = replace(sheet, cells=sheet.cells.apply(as_text))
    shared = {name: text.column(name) for name in ["prompt", *coordinates, *spec.variables] if sheet.has(name)}
    named = shared[coordinates[0]].map(lambda cell: meanings.get(plain_name(cell), ""))
    named = named.where(named.isin(["role", *spec.variables]), "")
    places = pd.DataFrame({name: shared[name] for name in shared if name not in spec.variables})
    if places[(named == "") & (shared[coordinates[0]] != "")].duplicated().any():
        return sheet
    qoi = spec.tasks[task or next(iter(spec.tasks))].qoi[0]
    runs, passed_over = _find_runs(text, named == "", spec, meanings, "" if qoi in shared else qoi)
    if not runs:
        return sheet
    parts = []
    for run, own in runs.items():
        part = pd.DataFrame(shared | own).set_axis([f"{row}, run '{run}'" for row in sheet.cells.index])
        readings = (named == "").to_numpy() & (part != "").any(axis=1)
        settings = part[qoi if qoi in own else next(iter(own))]
        for name in set(named) - {""}:
            if (given := settings[(named == name).to_numpy()]).nunique() > 1:
                sheet.fail(int((named == name).argmax()), f"{name} is given twice for '{run}'. Keep one row.")
            if name != "role":
                # Read here, so that a fault is blamed on its own row.
                replace(sheet, cells=given.to_frame(name), decimal_comma_likely=True).numbers([name])
            # On every row, which makes a function constant.
            part[name] = given.iloc[0]
        parts.append(part[readings].assign(pair=run))
    remarks = [f"Read as runs: {', '.join(runs):.200}."]
    remarks += [f"Columns not used: {', '.join(passed_over):.200}."] * bool(passed_over)
    return replace(sheet, cells=pd.concat(parts).fillna(""), remarks=remarks)


def _find_runs(
    sheet: Sheet, readings: pd.Series, spec: ModelSpec, meanings: Mapping[str, str], unnamed: str
) -> tuple[Runs, list[str]]:
    """Also the headings that are passed over. `unnamed` is what a column holds if it names no variable."""
    variables = {word: name for word, name in meanings.items() if name in spec.variables}
    runs: Runs = {}
    passed_over = []
    for heading, column in sheet.cells.items():
        if not heading or plain_name(heading) in meanings:
            continue
        run, name = _split(str(heading), variables)
        if not (name := name or unnamed) or re.fullmatch(_NO_RUN, run, re.IGNORECASE) or is_prose(column[readings]):
            passed_over.append(str(heading))
            continue
        if (units := re.fullmatch(_UNITS, plain_name(heading))) and plain_name(f"{name} {units[1]}") not in meanings:
            raise InputError(
                f"{sheet.source}: the column '{heading}' names units that are not the model's for {name}. Convert its "
                "values, and take the units out of its name."
            )
        if name in runs.setdefault(run, {}):
            raise InputError(f"{sheet.source}: two columns give {name} for '{run}'. Rename or remove one.")
        runs[run][name] = column
    return runs, passed_over


def _split(heading: str, variables: Mapping[str, str]) -> tuple[str, str]:
    """The run and the variable that a heading names; the variable may be empty."""
    for word in sorted(variables, key=len, reverse=True):
        for pattern in (rf"(.+?){_GAP}{re.escape(word)}", rf"{re.escape(word)}{_GAP}([^\s(\[].*)"):
            if found := re.fullmatch(pattern, heading, re.IGNORECASE):
                return found[1], variables[word]
    return heading, ""
