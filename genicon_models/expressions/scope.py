"""Which names an expression may use, and which coordinates its value depends on."""

from collections.abc import Mapping, Sequence

from genicon_models.errors import InputError, blaming, suggest
from genicon_models.expressions.parsing import (
    CALCULUS,
    FIELD_PRIORS,
    PRIORS,
    REDUCTIONS,
    Call,
    Node,
    functions_in,
    parse,
    walk,
)

Coordinates = tuple[str, ...]


def drawn_over(prior: Call, coordinates: Sequence[str]) -> Coordinates:
    """The coordinates that a prior is drawn over, in the grid's order. A field's may go unsaid if there is one."""
    unsaid = prior.function in FIELD_PRIORS and not prior.over
    if (unsaid and len(coordinates) > 1) or not set(prior.over) <= set(coordinates):
        raise InputError(
            f"say what {prior.function} runs over, as in over={coordinates[-1]}"
            + (f" or over=[{', '.join(coordinates[-2:])}]." if len(coordinates) > 1 else ".")
        )
    return tuple(name for name in coordinates if unsaid or name in prior.over)


class Scope:
    """The names defined so far in a config, each with the coordinates it varies along."""

    def __init__(self, coordinates: Sequence[str]) -> None:
        self.coordinates = tuple(coordinates)
        self.names: dict[str, Coordinates] = {name: (name,) for name in coordinates}

    def define(self, key: str, name: str, coordinates: Coordinates) -> None:
        for taken in self.names:
            if taken.casefold() == name.casefold():
                why = f" by '{taken}', since tables ignore letter case" if taken != name else ""
                raise InputError(f"{key}: the name '{name}' is taken{why}. Choose another.")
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
        lookups: bool = False,
    ) -> Coordinates:
        """The coordinates of an expression, after checking it against what its place in the config allows.

        With `lookups`, a pointwise expression may read a function of one coordinate at any position.
        """
        tree = parse(text)
        banned = {*(() if random else PRIORS), *((*REDUCTIONS, *CALCULUS) if pointwise else ())}
        if misplaced := sorted(functions_in(tree) & banned - ({"at"} if lookups else set())):
            expand = " For the unknown, multiply out: (k u_x)_x is k*u_xx + dk*u_x." if misplaced[0] == "diff" else ""
            raise InputError(f"{key}: {misplaced[0]}() cannot be used here. Give it a name under `pair`.{expand}")
        with blaming(key):
            found = self._varies_along(tree, {**self.names, **(local or {})})
        for call in walk(tree) if lookups else ():
            if isinstance(call, Call) and call.function == "at":
                function, coordinate, _ = call.arguments
                if self.names.get(str(function)) != (coordinate,):
                    raise InputError(f"{key}: here at() takes the name of a function of {coordinate} alone.")
        if within is not None and (extra := sorted(found - set(within))):
            raise InputError(
                f"{key}: '{text}' varies with {extra[0]}, which it must not here. Take its max, min or at()."
            )
        return tuple(name for name in self.coordinates if name in found)

    def _varies_along(self, node: Node, names: Mapping[str, Coordinates]) -> set[str]:
        if isinstance(node, str):
            if node not in names:
                raise InputError(f"'{node}' is not defined above this line. {suggest(node, names)}")
            return set(names[node])
        if not isinstance(node, Call):
            return set()
        parts = [self._varies_along(argument, names) for argument in node.arguments]
        found = set().union(*parts)
        if node.function in FIELD_PRIORS and any(parts[1:]):
            raise InputError(f"only the sigma of {node.function} may vary from point to point.")
        if node.function in CALCULUS:
            coordinate = node.arguments[1]
            if coordinate not in self.coordinates:
                raise InputError(f"{node.function} works along a coordinate. {suggest('', self.coordinates)}")
            if node.function == "diff" and node.arguments[2:] not in ((), (1,), (2,)):
                raise InputError("the order of diff is 1 or 2.")
            if any(parts[2:]):
                raise InputError("the position of at() must be one number.")
            return found - {coordinate} if node.function in ("at", "integral") else found
        return set() if node.function in REDUCTIONS else found | set(drawn_over(node, self.coordinates))
