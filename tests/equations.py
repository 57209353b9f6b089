"""Small configs, written in place."""

import numpy as np

from pipeline.config.loading import build_experiment
from pipeline.equations.blocks import simulate_block
from pipeline.equations.draws import attempt, draw_operators
from pipeline.equations.instances import Instances


def axis(start, end, points, periodic=False):
    return {"from": start, "to": end, "points": points, "periodic": periodic}


def experiment(grid, equation, **sections):
    settings = {"name": "test", "grid": grid, "equation": equation, "tasks": {"any": {"condition": [], "qoi": ["one"]}}}
    return build_experiment(settings | sections | {"pair": {"one": 1, **sections.get("pair", {})}}, {}, "test")


def solved(grid, equation, count=1, **sections):
    """Every variable of `count` instances, in float64 and with no redraws: (instance, *its coordinates)."""
    config = experiment(grid, equation, **sections)
    instances = attempt(config, draw_operators(config, Instances.on_grid((count, 1), config.grid))).instances
    values = {name: instances.rows(name, *kind.coordinates) for name, kind in config.variables_drawn.items()}
    return values | {name: np.array(along.values) for name, along in config.grid.items()}


def drawn(config, blocks=1):
    parts = [simulate_block(config, block).arrays for block in range(blocks)]
    return {name: np.concatenate([part[name] for part in parts]).astype(float) for name in parts[0]}


def orders(errors):
    """From the errors on grids that double."""
    return -np.diff(np.log2(errors))
