"""CSV, Excel and Parquet files as cells under a header. The header is the row that names the model's columns."""

import csv
import io
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from bs4 import UnicodeDammit

from genicon_models.errors import InputError
from pipeline.runtime.home import absolute
from pipeline.runtime.storage import reading, size_of
from pipeline.tables.cells import Sheet, plain_name
from pipeline.tables.naming import USUAL_NAMES

# Of a table that has to be read whole.
MAX_BYTES = 250_000_000
PIECE_ROWS, PIECE_BYTES = 250_000, 8_000_000
MAX_COLUMNS = 1000
HEADER_WITHIN_ROWS = 100
DELIMITERS = ",;\t|"
SUFFIXES = {"parquet": (".parquet", ".pq"), "excel": (".xlsx", ".xlsm"), "unread": (".xls", ".ods", ".numbers")}


@contextmanager
def table_file(location: str) -> Iterator[Path]:
    if size_of(path := absolute(location)) is None:
        raise InputError(f"There is no file {location}. Check the path.")
    with reading(path) as file:
        yield file


def read_sheet(file: Path, source: str, names: Iterable[str]) -> Sheet:
    """The table in a file. Its index holds the row numbers that an editor or spreadsheet shows."""
    if file.stat().st_size > MAX_BYTES:
        raise InputError(f"{source} is over the limit of {MAX_BYTES / 1e6:g} MB. Save it as CSV or Parquet.")
    content, wanted = file.read_bytes(), list(map(plain_name, names))
    with _explained(source):
        match _kind(file):
            case "parquet":
                return Sheet.of_frame(pd.read_parquet(io.BytesIO(content)), source)
            case "excel":
                return _read_excel(content, source, wanted)
            case "unread":
                raise InputError(f"{source}: this format is not read. Save the table as .xlsx or CSV.")
            case _:
                lines = io.StringIO(_decode(content).unicode_markup, newline=None).readlines()
                return next(_read_text([lines], source, wanted))


def is_long(file: Path) -> bool:
    """Whether it is worth reading in pieces, and can be."""
    if (kind := _kind(file)) == "parquet":
        with suppress(pa.ArrowInvalid):
            return pq.read_metadata(file).num_rows > PIECE_ROWS
    return kind == "text" and file.stat().st_size > PIECE_BYTES


def read_pieces(file: Path, source: str, names: Iterable[str]) -> Iterator[Sheet]:
    """As `read_sheet`, for a long table, some rows at a time."""
    with _explained(source), file.open("rb") as content:
        if _kind(file) == "parquet":
            above = 0
            for batch in pq.ParquetFile(content, buffer_size=2**20, pre_buffer=False).iter_batches(PIECE_ROWS):
                yield Sheet.of_frame(batch.to_pandas(), source, above)
                above += len(batch)
        else:
            head = b"".join(content.readlines(PIECE_BYTES // 8))
            # In UTF-16 a line may end one byte later.
            encoding = _decode(head + b"\0" * (len(head) % 2)).original_encoding
            content.seek(0)
            text = io.TextIOWrapper(content, encoding, newline=None)
            yield from _read_text(iter(lambda: text.readlines(PIECE_BYTES), []), source, list(map(plain_name, names)))


def _kind(file: Path) -> str:
    return next((kind for kind, suffixes in SUFFIXES.items() if file.suffix.lower() in suffixes), "text")


@contextmanager
def _explained(source: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, zipfile.BadZipFile, KeyError, csv.Error, pd.errors.ParserError, UnicodeError) as error:
        raise InputError(f"{source} cannot be read as a table ({str(error).strip()}). Save it again.") from None


def _decode(content: bytes) -> UnicodeDammit:
    return UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"])


def _read_text(pieces: Iterable[list[str]], source: str, wanted: Sequence[str]) -> Iterator[Sheet]:
    lines = next(pieces := iter(pieces))
    top = [line.removeprefix("\ufeff") for line in lines[:HEADER_WITHIN_ROWS]]
    headers = {
        mark: _find_header(
            [next(csv.reader([line], delimiter=mark, skipinitialspace=True), []) for line in top], wanted
        )
        for mark in DELIMITERS
    }
    delimiter = max(headers, key=lambda mark: headers[mark][0])
    matches, header = headers[delimiter]
    if not matches:
        raise _no_header(source, wanted)
    names, above = top[header], header
    for body in chain([lines[header + 1 :]], pieces):
        if (width := 1 + max(line.count(delimiter) for line in [names, *body])) > MAX_COLUMNS:
            raise InputError(f"{source} has more than {MAX_COLUMNS:,} columns. Give one row per observed point.")
        cells = pd.read_csv(
            io.StringIO("".join([names, *body])),
            sep=delimiter,
            names=range(width),
            dtype=str,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
        yield Sheet.under_header(cells.set_axis(cells.index + above + 1), source, decimal_comma_likely=delimiter == ";")
        above += len(cells) - 1


def _read_excel(content: bytes, source: str, wanted: Sequence[str]) -> Sheet:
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


def _find_header(rows: Sequence[Sequence[object]], wanted: Sequence[str]) -> tuple[int, int]:
    """How many wanted names the best row has, and its position."""
    matches = [len(set(wanted).intersection(map(plain_name, row))) for row in rows] or [0]
    return max(matches), matches.index(max(matches))


def _no_header(source: str, wanted: Sequence[str]) -> InputError:
    proper = [name for name in wanted if name.isidentifier() and name not in USUAL_NAMES]
    return InputError(
        f"{source}: no row names the columns. Add a header with {', '.join(proper)}, or name yours with --columns."
    )
