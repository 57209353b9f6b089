"""CSV, Excel and Parquet files as cells under a header. The header is the row that names the model's columns."""

import csv
import io
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import PurePath

import pandas as pd
import pyarrow as pa
from bs4 import UnicodeDammit

from genicon_models.errors import InputError
from pipeline.runtime.home import absolute, filesystem
from pipeline.tables.cells import Sheet, plain_name

MAX_BYTES = 250_000_000
MAX_COLUMNS = 1000
HEADER_WITHIN_ROWS = 100
DELIMITERS = ",;\t|"


def read_sheet(location: str, names: Iterable[str]) -> Sheet:
    """The table in a file. Its index holds the row numbers that an editor or spreadsheet shows."""
    files, path = filesystem(absolute(location))
    if not files.isfile(path):
        raise InputError(f"There is no file {location}. Check the path.")
    if files.size(path) > MAX_BYTES:
        raise InputError(f"{location} is over the limit of {MAX_BYTES / 1e6:g} MB. Split it by prompt.")
    content, wanted = files.cat_file(path), set(map(plain_name, names))
    try:
        match PurePath(path).suffix.lower():
            case ".parquet" | ".pq":
                return Sheet.of_frame(pd.read_parquet(io.BytesIO(content)), location)
            case ".xlsx" | ".xlsm":
                return _read_excel(content, location, wanted)
            case ".xls" | ".ods" | ".numbers":
                raise InputError(f"{location}: this format is not read. Save the table as .xlsx or CSV.")
            case _:
                return _read_text(content, location, wanted)
    except (pa.ArrowInvalid, zipfile.BadZipFile, KeyError, csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"{location} cannot be read as a table ({str(error).strip()}). Save it again.") from None


def _read_text(content: bytes, source: str, wanted: set[str]) -> Sheet:
    text = UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    lines = io.StringIO(text, newline=None).readlines()
    top = lines[:HEADER_WITHIN_ROWS]
    headers = {
        mark: _find_header([next(csv.reader([line], delimiter=mark, skipinitialspace=True)) for line in top], wanted)
        for mark in DELIMITERS
    }
    delimiter = max(headers, key=lambda mark: headers[mark][0])
    matches, header = headers[delimiter]
    if not matches:
        raise _no_header(source, wanted)
    if (width := 1 + max(line.count(delimiter) for line in lines[header:])) > MAX_COLUMNS:
        raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns. Give one row per observed point.")
    cells = pd.read_csv(
        io.StringIO("".join(lines[header:])),
        sep=delimiter,
        names=range(width),
        dtype=str,
        keep_default_na=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    return Sheet.under_header(cells.set_axis(cells.index + header + 1), source, decimal_comma_likely=delimiter == ";")


def _read_excel(content: bytes, source: str, wanted: set[str]) -> Sheet:
    sheets = pd.read_excel(io.BytesIO(content), None, header=None, dtype=str, keep_default_na=False, engine="openpyxl")
    headers = {
        name: _find_header(cells[:HEADER_WITHIN_ROWS].to_numpy().tolist(), wanted) for name, cells in sheets.items()
    }
    if not (most := max(matches for matches, _ in headers.values())):
        raise _no_header(source, wanted)
    name, *others = (name for name, (matches, _) in headers.items() if matches == most)
    if others:
        raise InputError(f"{source}: the sheets '{name}' and '{others[0]}' both look like prompts. Keep one.")
    # Empty cells are "" here, so what pandas calls missing is a formula's error, such as #DIV/0!.
    cells = sheets[name][headers[name][1] :].fillna("#ERROR")
    return Sheet.under_header(cells.set_axis(cells.index + 1), source, decimal_comma_likely=False)


def _find_header(rows: Sequence[Sequence[object]], wanted: set[str]) -> tuple[int, int]:
    """How many wanted names the best row has, and its position."""
    matches = [len(wanted.intersection(map(plain_name, row))) for row in rows] or [0]
    return max(matches), matches.index(max(matches))


def _no_header(source: str, wanted: set[str]) -> InputError:
    return InputError(f"{source}: no row names the columns. Add a header with {', '.join(sorted(wanted))}.")
