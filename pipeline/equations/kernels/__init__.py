"""Solvers in Numba, each compiled together with a config's expressions."""
