"""Burgers' equation on a ring by PyClaw's SharpClaw, with its Fortran WENO5 kernels: a peer for `benchmarks.weno`."""

import logging

import numpy as np
from clawpack import pyclaw, riemann
from jaxtyping import Float

INTERVAL, FRAMES = 0.1, 6
# Each time stepper at a CFL number near its limit.
STEPPERS = {"SSP104": 2.45, "SSP33": 0.9}


def solve(initial: Float[np.ndarray, " cell"], stepper: str) -> Float[np.ndarray, "frame cell"]:
    logging.disable(logging.INFO)
    solver = pyclaw.SharpClawSolver1D(riemann.burgers_1D)
    solver.time_integrator, solver.all_bcs = stepper, pyclaw.BC.periodic
    solver.cfl_desired, solver.cfl_max = STEPPERS[stepper], 1.1 * STEPPERS[stepper]
    solver.dt_initial = solver.dt = solver.cfl_desired / len(initial) / np.abs(initial).max()
    domain = pyclaw.Domain(pyclaw.Dimension(0.0, 1.0, len(initial), name="x"))
    state = pyclaw.State(domain, 1)
    state.problem_data["efix"], state.q[0] = True, initial
    solution, frames = pyclaw.Solution(state, domain), [initial]
    solver.setup(solution)
    for frame in range(1, FRAMES):
        solver.evolve_to_time(solution, frame * INTERVAL)
        frames.append(state.q[0].copy())
    return np.array(frames)
