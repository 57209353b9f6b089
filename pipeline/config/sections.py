"""What every section of a config shares: it is frozen, and refuses keys it does not know."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, model_validator

from genicon_models.errors import suggest
from pipeline.config.expressions import parse

# Names that would collide with a column of the tables or a dimension of the stores.
RESERVED = {
    *("operator", "pair", "prompt", "role", "question", "sample", "point", "step", "shard", "split"),
    *("variable", "mean", "std", "truth", "trusted", "reason", "pi"),
}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                raise ValueError(f"unknown key '{key}'. {suggest(str(key), known)}")
            # Pydantic would read `steps: true` as one step.
            if isinstance(given[key], bool) and key not in ("periodic", "keep"):
                raise ValueError(f"'{key}' cannot be {str(given[key]).lower()}. Give it a value.")
        return given


def _parsed(text: str) -> str:
    parse(text)
    return text


def _usable(name: str) -> str:
    if not name.isidentifier() or name.startswith("_") or name in RESERVED or _means(name) != name:
        raise ValueError(f"'{name}' cannot be a name. Use letters, digits and _, and no reserved word.")
    return name


def _means(name: str) -> object:
    try:
        return parse(name)
    except ValueError:
        return None


Expression = Annotated[
    str, BeforeValidator(lambda given: str(given) if isinstance(given, int | float) else given), AfterValidator(_parsed)
]
Name = Annotated[str, AfterValidator(_usable)]
