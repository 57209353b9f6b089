"""Drawn functions of the unknown, such as a random flux: at(f, v=u).

Each becomes a Chebyshev series, whose terms a kernel takes as plain numbers. Unlike a table, that vectorises.
"""

import numpy as np
from numpy.polynomial import chebyshev

from genicon_models.expressions.parsing import Call, Node
from pipeline.equations.instances import Instances

MOST_TERMS = 64


def with_series(node: Node, instances: Instances) -> tuple[Node, Instances]:
    """The tree with a series for each at(), and instances that know the series' terms."""
    from scipy.interpolate import CubicSpline

    if not isinstance(node, Call):
        return node, instances
    arguments = []
    for argument in node.arguments:
        argument, instances = with_series(argument, instances)
        arguments.append(argument)
    if node.function != "at":
        return Call(node.function, tuple(arguments)), instances
    name, coordinate = map(str, arguments[:2])
    axis = instances.grid[coordinate]
    middle, reach = (axis.start + axis.end) / 2, (axis.end - axis.start) / 2
    nodes = chebyshev.chebpts1(4 * (count := min(MOST_TERMS, axis.points)))
    at_nodes = CubicSpline(axis.values, np.eye(axis.points))(middle + reach * nodes)
    terms = chebyshev.chebfit(nodes, at_nodes, count - 1) @ instances.rows(name, coordinate).T
    known = {f"_{name}_{index}": term.reshape(instances.shape()) for index, term in enumerate(terms)}
    scaled = Call("multiply", (Call("subtract", (arguments[2], middle)), 1 / reach))
    held = Call("minimum", (Call("maximum", (scaled, -1.0)), 1.0))
    return Call("series", (held, *known)), instances.knowing(known)
