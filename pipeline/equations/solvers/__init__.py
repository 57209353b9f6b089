"""A module for each kind of equation, with its keys, their checks and its solver. A new module is found by itself.

Every command imports them all, so each imports its kernels only when it solves.
"""
