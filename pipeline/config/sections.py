"""What every section of a config shares: it is frozen, and refuses keys it does not know."""

from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WrapValidator, model_validator

from genicon_models.errors import suggest
from genicon_models.expressions.parsing import number_of, parse

# Names that would collide with a column of the tables or a dimension of the stores.
RESERVED = {
    *("operator", "pair", "prompt", "role", "question", "sample", "point", "step", "shard", "split"),
    *("variable", "mean", "std", "truth", "trusted", "reason", "pi"),
}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, serialize_by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, given: Any) -> Any:
        known = [field.alias or name for name, field in cls.model_fields.items()]
        for key in given if isinstance(given, dict) else ():
            if key not in known:
                cut_at_comma = str(key).count(")") > str(key).count("(")
                mend = "Inside { }, put quotes around an expression that has a comma." if cut_at_comma else None
                raise ValueError(f"unknown key '{key}'. {mend or suggest(str(key), known)}")
            # Pydantic would read `steps: true` as one step.
            if isinstance(given[key], bool) and getattr(cls.model_fields.get(key), "annotation", None) is not bool:
                raise ValueError(f"'{key}' cannot be {str(given[key]).lower()}. Give it a value.")
        return given


def omissible(default: Any, description: str) -> Any:
    """A key that is dumped only where it is set.

    Checkpoints and registered models are found by a hash of the dumped config, so every key that is added to an
    existing section must be of this kind.
    """
    return Field(default=default, description=description, exclude_if=lambda value: value == default)


def expression_or(section: type[Section]) -> WrapValidator:
    """For a union of the two. It reports the faults of the form that was written, and not of both."""

    def choose(given: Any, _: Any) -> Any:
        return section.model_validate(given) if isinstance(given, dict | section) else _parsed(_as_text(given))

    return WrapValidator(choose)


def _as_text(given: Any) -> str:
    if not isinstance(given, str | int | float):
        raise ValueError(f"write a number or an expression here, not {given!r:.60}.")
    return str(given)


def _parsed(text: str) -> str:
    parse(text)
    return text


def _usable(name: str) -> str:
    if not name.isidentifier() or name.startswith("_"):
        raise ValueError(f"'{name}' cannot be a name. Use a letter, and then letters, digits and _.")
    if name in RESERVED or (meant := _means(name)) != name:
        mend = f"Write it as '{meant}', which looks alike." if name not in RESERVED and isinstance(meant, str) else None
        raise ValueError(f"'{name}' cannot be a name. {mend or f'It is a reserved word; try {name}_.'}")
    return name


def _means(name: str) -> object:
    try:
        return parse(name)
    except ValueError:
        return None


Expression = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float), AfterValidator(_parsed)]
Number = Annotated[
    float,
    BeforeValidator(
        lambda given: number_of(parse(given)) if isinstance(given, str) else given, json_schema_input_type=float | str
    ),
]
Name = Annotated[str, AfterValidator(_usable)]
