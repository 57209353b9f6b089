"""However a user laid a table out, the same columns come of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from genicon_models.errors import InputError, suggest
from genicon_models.predictor import Predictor
from genicon_models.prompts import check_task
from genicon_models.spec import ModelSpec
from pipeline.tables.cells import Sheet, plain_name
from pipeline.tables.naming import Naming
from pipeline.tables.prompts import column_names
from pipeline.tables.wide import lengthened


@dataclass(frozen=True)
class Layout:
    spec: ModelSpec
    naming: Naming
    task: str | None
    given: dict[str, float]

    @classmethod
    def of(
        cls, model: Predictor, task: str | None = None, columns: Sequence[str] = (), given: Sequence[str] = ()
    ) -> Self:
        """`given` are as `--given ambient=21` gives them."""
        spec, constants = model.spec, {}
        check_task(spec, task)
        proper = {plain_name(name): name for name in spec.variables}
        for text in given:
            name, _, value = text.partition("=")
            if (name := proper.get(plain_name(name), name)) not in spec.variables:
                raise InputError(f"--given: the model has no variable '{name}'. {suggest(name, spec.variables)}")
            try:
                constants[name] = float(value)
            except ValueError:
                raise InputError(f"--given {text}: write it as {name}=1.5.") from None
        return cls(spec, Naming.of(column_names(spec), columns, model.units), task, constants)

    def standard(self, sheet: Sheet) -> Sheet:
        """From a sheet that the naming has been applied to."""
        coordinates, headings = self.spec.coordinates, list(map(plain_name, sheet.cells.columns))
        if (
            coordinates
            and headings
            and not any(map(sheet.has, ["pair", *coordinates]))
            and headings[0] in self.naming.meanings
        ):
            # What passed for the header is a wide sheet's row of settings.
            raise InputError(
                f"{sheet.source} has no column '{coordinates[0]}'. Say which it is, as in --columns "
                f"YOURS={coordinates[0]}, once its values are in the model's units."
            )
        sheet = lengthened(sheet, self.spec, self.naming.meanings, self.task)
        if twice := [name for name in self.given if sheet.has(name)]:
            raise InputError(f"--given: {sheet.source} has {twice[0]} already. Give it in one place.")
        if not (self.given and sheet.has("pair")):
            return sheet
        return replace(sheet, cells=sheet.cells[sheet.labels("pair") != ""].assign(**self.given))
