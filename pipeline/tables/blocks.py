"""A table of any length, as blocks of whole prompts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from genicon_models.errors import InputError
from pipeline.tables import files
from pipeline.tables.cells import Sheet
from pipeline.tables.naming import Naming

MAX_PROMPT_ROWS = 5_000_000


def in_blocks[Result](file: Path, source: str, naming: Naming, use: Callable[[Iterable[Sheet]], Result]) -> Result:
    """`use` is called again, with the table whole, if its blocks do not make sense alone and it is not too long."""
    if files.is_long(file):
        try:
            return use(_whole_prompts(map(naming.applied, files.read_pieces(file, source, naming.meanings))))
        except InputError as error:
            if file.stat().st_size > files.MAX_BYTES:
                limit = f"{files.MAX_BYTES / 1e6:g} MB"
                raise InputError(
                    f"{error}\nIn a table over {limit}, each prompt's rows must follow one another."
                ) from None
    return use([naming.applied(files.read_sheet(file, source, naming.meanings))])


def _whole_prompts(pieces: Iterable[Sheet]) -> Iterator[Sheet]:
    seen, rest = set[str](), None

    def checked(block: Sheet) -> Sheet:
        labels = block.labels("prompt")
        prompts = set(labels.unique()) - {""}
        block.refuse(labels.isin(list(prompts & seen)), "this prompt also has rows far above.")
        seen.update(prompts)
        return block

    for piece in pieces:
        sheet = replace(piece, cells=pd.concat([rest.cells, piece.cells])) if rest else piece
        labels = sheet.labels("prompt")
        named = labels[labels != ""]
        # The last prompt may go on in the next piece.
        cut = int(np.argmax(labels == named.iloc[-1])) if named.nunique() > 1 else 0
        if len((rest := replace(sheet, cells=sheet.cells.iloc[cut:])).cells) > MAX_PROMPT_ROWS:
            rest.fail(0, f"this prompt goes on for more than {MAX_PROMPT_ROWS:,} rows.")
        if cut:
            yield checked(replace(sheet, cells=sheet.cells.iloc[:cut]))
    if rest:
        yield checked(rest)
