"""A table's columns as labels and numbers, with errors that name the row."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NoReturn, Self

import numpy as np
import pandas as pd
from jaxtyping import Float64

from genicon_models.errors import InputError

NOT_OBSERVED = ["", "na", "n/a", "#n/a", "nan", "null", "none", ".", "-", "–", "—"]
TOP_ROWS = 100
NUMBER = r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+-]?[0-9]+)?"
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2},[0-9]{3}"


def plain_name(name: object) -> str:
    return str(name).strip().casefold()


def as_text(column: pd.Series) -> pd.Series:
    return column.astype("string[pyarrow]").fillna("").str.strip()


def is_prose(column: pd.Series) -> bool:
    """Whether it has words and no number, as a column of notes does."""
    text = as_text(column).str.lower()
    text = text[~text.isin(NOT_OBSERVED)]
    # Cells such as "4.5 mg/L" are readings, to be refused as such.
    return not text.str.fullmatch(NUMBER).any() and 2 * text.str.match(NUMBER).sum() < len(text)


@dataclass(frozen=True)
class Sheet:
    cells: pd.DataFrame
    source: str
    decimal_comma_likely: bool = False
    remarks: Sequence[str] = ()  # on how it was read

    @classmethod
    def of_frame(cls, frame: pd.DataFrame, source: str, rows_above: int = 0) -> Self:
        frame = frame.reset_index(drop=not any(frame.index.names))
        return cls(frame.rename(columns=lambda name: str(name).strip()).set_axis(frame.index + rows_above + 1), source)

    @classmethod
    def under_header(cls, cells: pd.DataFrame, source: str, decimal_comma_likely: bool) -> Self:
        """From cells of text whose first row is the header."""
        cells = cells.apply(as_text)
        header, body = cells.iloc[0], cells.iloc[1:]
        # Tables pasted one under another repeat their header.
        body = body[~(body == header).all(axis=1)]
        named = int(np.flatnonzero(header != "")[-1]) + 1
        sheet = cls(body.iloc[:, :named].set_axis(list(header[:named]), axis=1), source, decimal_comma_likely)
        sheet.refuse(
            (body.iloc[:, named:] != "").any(axis=1),
            "there are more cells than the header has names. If commas mark decimals, separate cells with semicolons.",
        )
        return sheet

    def has(self, name: str) -> bool:
        if (count := list(map(plain_name, self.cells.columns)).count(plain_name(name))) > 1:
            raise InputError(f"{self.source}: two columns are named '{name}'. Rename or remove one.")
        return count == 1

    def column(self, name: str) -> pd.Series:
        return self.cells.iloc[:, list(map(plain_name, self.cells.columns)).index(plain_name(name))]

    def row_names(self) -> list[str]:
        """What the first cells of the top rows say, where a wide sheet names its runs' settings."""
        return list(map(plain_name, self.cells.iloc[:TOP_ROWS, :1].to_numpy().ravel()))

    def labels(self, name: str) -> pd.Series:
        text = as_text(self.column(name) if self.has(name) else pd.Series("", self.cells.index))
        # Whole numbers come back from many programs as 1.0.
        return text.str.removesuffix(".0") if text.str.fullmatch(r"([0-9]+(\.0)?)?").all() else text

    def numbers(self, names: Sequence[str]) -> dict[str, Float64[np.ndarray, " row"]]:
        """NaN where a cell is empty. The columns are read together because they share one decimal mark."""
        columns = {name: self.column(name) for name in names}
        texts = {
            name: self._number_text(name, column)
            for name, column in columns.items()
            if not pd.api.types.is_any_real_numeric_dtype(column)
        }
        self._check_decimal_mark(texts)
        columns |= {
            name: text.str.replace(",", ".").replace("", "nan").astype("float64[pyarrow]")
            for name, text in texts.items()
        }
        numbers = {name: column.to_numpy(np.float64, na_value=np.nan) for name, column in columns.items()}
        for name, values in numbers.items():
            self.refuse(np.isinf(values), f"{name} is infinite. Leave the cell empty if it was not observed.")
        return numbers

    def refuse(self, rows: np.ndarray | pd.Series, cause: str) -> None:
        """Raise for the first of `rows`, a mask, if there is one."""
        if len(positions := np.flatnonzero(rows)):
            self.fail(int(positions[0]), cause)

    def fail(self, position: int, cause: str) -> NoReturn:
        raise InputError(f"{self.source}, row {self.cells.index[position]}: {cause}")

    def _number_text(self, name: str, column: pd.Series) -> pd.Series:
        text = as_text(column).str.lower().str.replace("−", "-")
        text = text.mask(text.isin(NOT_OBSERVED), "")
        for position in np.flatnonzero(~text.str.fullmatch(f"({NUMBER})?"))[:1]:
            self.fail(
                position,
                f"{name} is '{column.iloc[position]!s:.40}', which is not a plain finite number. "
                "Write it without units or thousands marks, or leave the cell empty.",
            )
        return text

    def _check_decimal_mark(self, texts: dict[str, pd.Series]) -> None:
        commas = {name: text.str.contains(",", regex=False) for name, text in texts.items()}
        if not (name := next((name for name, found in commas.items() if found.any()), None)):
            return
        position = int(np.flatnonzero(commas[name])[0])
        cell = f"{name} is '{texts[name].iloc[position]}'"
        if any(text.str.contains(".", regex=False).any() for text in texts.values()):
            self.fail(position, f"{cell}, while other cells use a point. Use one decimal mark, and no thousands marks.")
        if not self.decimal_comma_likely and all(
            texts[n][found].str.fullmatch(_THOUSANDS).all() for n, found in commas.items()
        ):
            self.fail(position, f"{cell}, where the comma could mark decimals or thousands. Use a decimal point.")
