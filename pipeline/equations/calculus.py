"""Derivatives, integrals and values between grid points, all from the cubic spline through a function."""

import numpy as np

from genicon_models.errors import InputError
from pipeline.config.grid import Axis
from pipeline.equations.priors import Field


def apply_calculus(function: str, axis: Axis, value: Field, coordinate: Field, extra: Field | None = None) -> Field:
    """`extra` is the order of `diff`, or the position of `at`."""
    from scipy.interpolate import CubicSpline

    dimension, points = int(np.argmax(coordinate.shape)), coordinate.ravel()
    curves = np.moveaxis(value + np.zeros_like(coordinate), dimension, 0)
    sound = np.isfinite(curves).all(axis=0)
    knots, curves = points, np.where(sound, curves, 0)
    if axis.periodic:
        knots, curves = np.append(points, axis.end), np.concatenate([curves, curves[:1]])
    spline = CubicSpline(knots, curves, bc_type="periodic" if axis.periodic else "not-a-knot")
    if function == "diff":
        found = spline(points, 1 if extra is None else int(extra))
    elif function == "antiderivative":
        found = spline.antiderivative()(points)
    elif function == "integral":
        found = spline.integrate(axis.start, axis.end)[None]
    else:
        assert extra is not None
        if axis.period:
            extra = axis.start + (extra - axis.start) % axis.period
        elif np.any(np.abs(extra - (axis.start + axis.end) / 2) > (0.5 + 1e-9) * (axis.end - axis.start)):
            raise InputError(f"at() takes a position on the grid, from {axis.start:g} to {axis.end:g}.")
        # Each instance may have a position of its own, which the spline's own call does not allow.
        position = np.moveaxis(extra + np.zeros((1,) * coordinate.ndim), dimension, 0)
        piece = (np.searchsorted(knots, position, side="right") - 1).clip(0, len(knots) - 2)
        found = np.polyval(np.take_along_axis(spline.c, piece[None], axis=1), position - knots[piece])
    return np.moveaxis(np.where(sound, found, np.nan), 0, dimension)
