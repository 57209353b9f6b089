"""`genicon simulate` with each solver: seconds for 34 operators, and solutions a second for many."""

import shutil
from pathlib import Path

from benchmarks.timing import SEED, command_seconds, show
from pipeline.config.loading import load_experiment

TANK = """
grid: {t: {from: 0, to: 1, points: 50}}
operator: {area: 'uniform(1, 2)'}
pair: {inflow: 'gp(sigma=1, length=0.3)'}
equation: {kind: python, function: 'tank.py:solve', returns: {level: [t]}}
tasks: {forward: {condition: [inflow], qoi: [level]}}
"""
# Each config, and about as many operators as take five seconds.
SOLVERS = {
    "`ode`, with error control": ("lotka_volterra", 20_000),
    "`boundary_value`, nonlinear": ("reaction_diffusion_cubic", 30_000),
    "`conservation_law`": ("conservation_laws", 800),
    "The same, with viscosity": ("viscous_burgers", 600),
    "`elliptic`": ("darcy", 1500),
    "`closed_form`": ("pharmacokinetics", 30_000),
    "`python`, one pair at a time": ("tank.yaml", 3000),
}


def time_simulate(config: str, operators: int) -> float:
    seconds = command_seconds(f"genicon simulate {config} --operators {operators} --seed {SEED} --out timed.zarr")
    shutil.rmtree("timed.zarr")
    return seconds


def main() -> None:
    Path("tank.yaml").write_text(TANK)
    Path("tank.py").write_text("def solve(t, inflow, area):\n    return inflow.cumsum() * t[1] / area\n")
    for label, (config, operators) in SOLVERS.items():
        # The first run may have to compile.
        _, tiny, large = (time_simulate(config, count) for count in (34, 34, operators))
        solutions = operators * load_experiment(config).simulate.pairs
        show(label, f"`{config}`", f"{tiny:.1f} s", f"{solutions:,}", f"{solutions / large:,.0f}")
