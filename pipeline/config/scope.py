"""Which names an expression may use, and which coordinates its value depends on."""

from collections.abc import Mapping, Sequence

from genicon_models.errors import InputError, suggest
from pipeline.config.expressions import FIELD_PRIORS, REDUCTIONS, SCALAR_PRIORS, Call, Node, functions_in, parse

Coordinates = tuple[str, ...]


def field_coordinate(prior: Call, coordinates: Sequence[str]) -> str:
    """The coordinate that a field prior is drawn over, which may go unsaid where there is only one."""
    candidates = prior.arguments[2:] or tuple(coordinates)
    if len(candidates) != 1 or candidates[0] not in coordinates:
        raise InputError(f"give {prior.function} one coordinate, as over=NAME with {' or '.join(coordinates)}.")
    return str(candidates[0])


class Scope:
    """The names defined so far in a config, each with the coordinates it varies along."""

    def __init__(self, coordinates: Sequence[str]) -> None:
        self.coordinates = tuple(coordinates)
        self.names: dict[str, Coordinates] = {name: (name,) for name in coordinates}

    def define(self, key: str, name: str, coordinates: Coordinates) -> None:
        if name.casefold() in map(str.casefold, self.names):
            raise InputError(f"{key}: the name '{name}' is taken (letter case aside). Choose another.")
        self.names[name] = tuple(known for known in self.coordinates if known in coordinates)

    def check(
        self,
        key: str,
        text: str,
        *,
        local: Mapping[str, Coordinates] | None = None,
        within: Coordinates | None = None,
        random: bool = False,
        pointwise: bool = False,
    ) -> Coordinates:
        """The coordinates of an expression, after checking it against what its place in the config allows."""
        tree = parse(text)
        banned = {*(() if random else (*SCALAR_PRIORS, *FIELD_PRIORS)), *(REDUCTIONS if pointwise else ())}
        if misplaced := sorted(functions_in(tree) & banned):
            raise InputError(f"{key}: {misplaced[0]}() cannot be used here. Give it a name under `pair`.")
        try:
            found = self._varies_along(tree, {**self.names, **(local or {})})
        except InputError as error:
            raise InputError(f"{key}: {error}") from None
        if within is not None and (extra := sorted(found - set(within))):
            raise InputError(f"{key}: '{text}' varies with {extra[0]}, which it must not here.")
        return tuple(name for name in self.coordinates if name in found)

    def _varies_along(self, node: Node, names: Mapping[str, Coordinates]) -> set[str]:
        if isinstance(node, str):
            if node not in names:
                raise InputError(f"'{node}' is not defined above this line. {suggest(node, names)}")
            return set(names[node])
        if not isinstance(node, Call):
            return set()
        found = set().union(*(self._varies_along(argument, names) for argument in node.arguments))
        if node.function in FIELD_PRIORS:
            return found | {field_coordinate(node, self.coordinates)}
        return set() if node.function in REDUCTIONS else found
