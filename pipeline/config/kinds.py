"""The type of a config's `equation`: any kind that is defined, here or as a plug-in of `equations.solvers`."""

import pkgutil
from functools import reduce
from importlib import import_module
from operator import or_
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from pipeline.config.equations import AnyEquation

SOLVERS = "pipeline.equations.solvers"


def _kinds(base: type[AnyEquation]) -> list[type[AnyEquation]]:
    return [
        kind for each in base.__subclasses__() for kind in ([each] if "kind" in each.model_fields else _kinds(each))
    ]


for module in pkgutil.iter_modules(import_module(SOLVERS).__path__, f"{SOLVERS}."):
    import_module(module.name)

if TYPE_CHECKING:
    Equation = AnyEquation
else:
    Equation = Annotated[reduce(or_, sorted(_kinds(AnyEquation), key=str)), Field(discriminator="kind")]
