"""A sheet with a column for each run, as a table with a row for each point of each run."""

import re
from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from genicon_models.errors import InputError
from genicon_models.spec import ModelSpec
from pipeline.tables.cells import Sheet, as_text, is_prose, plain_name

_GAP = r"[\s_:./-]+"


def lengthened(sheet: Sheet, spec: ModelSpec, meanings: Mapping[str, str], task: str | None) -> Sheet:
    """The sheet itself, unless it is wide: it has no column of pairs, and no point on two of its rows.

    A column such as `Run1` holds a run's first QoI, and `Run1 power` another variable. One that names only a variable
    is shared by all runs. A row that has a variable's name, or `role`, in place of its coordinate gives each run's.
    """
    coordinates = [name for name in spec.coordinates if sheet.has(name)]
    if sheet.has("pair") or not coordinates:
        return sheet
    cells = sheet.cells.apply(as_text)
    text = replace(sheet, cells=cells)
    shared = {name: text.column(name) for name in ["prompt", *coordinates, *spec.variables] if sheet.has(name)}
    named = shared[coordinates[0]].map(lambda cell: meanings.get(plain_name(cell), ""))
    named = named.where(named.isin(["role", *spec.variables]), "")
    places = pd.DataFrame({name: shared[name] for name in shared if name not in spec.variables})
    if places[(named == "") & (shared[coordinates[0]] != "")].duplicated().any():
        return sheet

    qoi, runs = spec.tasks[task or next(iter(spec.tasks))].qoi[0], dict[str, dict[str, pd.Series]]()
    for heading, column in cells.items():
        run, name = _split(str(heading), {word: name for word, name in meanings.items() if name in spec.variables})
        if (
            run
            and plain_name(heading) not in meanings
            and (name or qoi not in shared)
            and not is_prose(column[named == ""])
        ):
            if (name := name or qoi) in runs.setdefault(run, {}):
                raise InputError(f"{sheet.source}: two columns give {name} for '{run}'. Rename or remove one.")
            runs[run][name] = column
    if not runs:
        return sheet
    parts = []
    for run, own in runs.items():
        part = pd.DataFrame(shared | own)
        for name in set(named) - {""}:
            given = own.get(qoi, next(iter(own.values())))[named == name]
            # A function is given as a constant, on every row.
            part[name] = (
                given.iloc[0]
                if given.nunique() == 1
                else sheet.fail(int((named == name).argmax()), f"{name} is given twice for '{run}'. Keep one row.")
            )
        parts.append(part[(named == "") & (pd.DataFrame(shared | own) != "").any(axis=1)].assign(pair=run))
    return replace(sheet, cells=pd.concat(parts).fillna(""))


def _split(heading: str, variables: Mapping[str, str]) -> tuple[str, str]:
    """The run and the variable that a heading names; either may be empty."""
    for word in sorted(variables, key=len, reverse=True):
        for pattern in (rf"(.+?){_GAP}{re.escape(word)}", rf"{re.escape(word)}{_GAP}([^(\[].*)"):
            if found := re.fullmatch(pattern, heading, re.IGNORECASE):
                return found[1], variables[word]
    return heading, ""
