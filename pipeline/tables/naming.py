"""From the names of a user's columns to the model's."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Self

from genicon_models.errors import InputError, suggest
from pipeline.tables.cells import Sheet, plain_name

# Each stands in where the table has no column of the proper name, and no other of these for it.
USUAL_NAMES = {"time": "t", "run": "pair", "subject": "pair", "patient": "pair"}


def parse_columns(texts: Sequence[str]) -> dict[str, str]:
    """A user's heading may hold commas, and ours cannot."""
    chosen: dict[str, str] = {}
    for text in filter(None, texts):
        if not re.fullmatch(r"([^=]+=\s*\w+\s*(,|$))+", text):
            raise InputError(f"--columns {text}: write YOURS=OURS, such as Time=t,Subject=pair.")
        chosen |= {plain_name(theirs): ours for theirs, ours in re.findall(r"([^=]+)=\s*(\w+)\s*(?:,|$)", text)}
    return chosen


@dataclass(frozen=True)
class Naming:
    names: Sequence[str]
    # Both from plain names: those that the user chose, and those that go without saying.
    chosen: Mapping[str, str] = field(default_factory=dict)
    usual: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def of(
        cls,
        names: Sequence[str],
        columns: Sequence[str] = (),
        units: Mapping[str, str] | None = None,
        also: Mapping[str, str] | None = None,
    ) -> Self:
        """`columns` are as `--columns Time=t,Subject=pair` gives them. A heading may end in the model's own units."""
        proper = {plain_name(name): name for name in names}
        usual = proper | {
            word: name for word, name in {**USUAL_NAMES, **(also or {})}.items() if name in names and word not in proper
        }
        for word, name in list(usual.items()):
            if unit := (units or {}).get(name):
                forms = product(
                    ("", " "),
                    (("(", ")"), ("[", "]")),
                    {unit, *(unit.replace("°", sign) for sign in ("", "deg", "deg "))},
                )
                usual |= {plain_name(f"{word}{gap}{left}{form}{right}"): name for gap, (left, right), form in forms}
        chosen = parse_columns(columns)
        if unknown := [ours for ours in chosen.values() if plain_name(ours) not in proper]:
            raise InputError(
                f"--columns: write YOURS=OURS; '{unknown[0]}' is none of ours. {suggest(unknown[0], names)}"
            )
        return cls(names, {theirs: proper[plain_name(ours)] for theirs, ours in chosen.items()}, usual)

    @property
    def meanings(self) -> dict[str, str]:
        return {**self.usual, **self.chosen}

    def applied(self, sheet: Sheet) -> Sheet:
        headings = list(sheet.cells.columns)
        plain = list(map(plain_name, headings))
        if absent := [word for word in self.chosen if not any(word in each for each in [*plain, *sheet.row_names()])]:
            raise InputError(
                f"--columns: {sheet.source} has no column '{absent[0]}'. {suggest(absent[0], headings[:20])}"
            )
        meant = [self.chosen.get(word) for word in plain]
        for name in self.names:
            proper = [at for at, word in enumerate(plain) if word == plain_name(name) and not meant[at]]
            alike = [at for at, word in enumerate(plain) if self.usual.get(word) == name and not meant[at]]
            if name in meant:
                for at in proper:
                    meant[at] = f"the table's own {headings[at]}"
            elif not proper and len(alike) == 1:
                meant[alike[0]] = name
        return replace(
            sheet, cells=sheet.cells.set_axis([new or old for new, old in zip(meant, headings, strict=True)], axis=1)
        )
