"""Smooth images, taken to another size. Every grid has its origin at index N // 2."""

from collections.abc import Sequence

import numpy as np
import scipy.interpolate

from opkit.arrays import Array, Constant, cis, namespace


def positions(size: int) -> Array:
    """Of the voxels, in fields of view."""
    return (np.arange(size) - size // 2) / size


def fourier_series(size: int, terms: int) -> Array:
    """(size, terms): from centred k-space to voxels."""
    return cis(2 * np.pi * np.outer(positions(size), np.arange(terms) - terms // 2))


def hann(size: int) -> Array:
    """The window without its zeros. It is symmetric about the origin if `size` is odd."""
    return np.hanning(size + 2)[1:-1]


def spline(size: int, knots: int) -> Array:
    """(size, knots): periodic cubic interpolation, which keeps a jump's ringing local."""
    places = np.append(positions(knots), positions(knots)[0] + 1)
    values = np.eye(knots)[np.arange(knots + 1) % knots]
    return scipy.interpolate.CubicSpline(places, values, bc_type="periodic")(positions(size))


def along_axes(matrices: Sequence[Array], x: Array) -> Array:
    """Multiply each of the leading axes of `x` by its matrix."""
    for axis, matrix in enumerate(matrices):
        before, after = x.shape[:axis], x.shape[axis + 1 :]
        factor = Constant(matrix).like(x).astype(x.dtype)
        if after:
            x = namespace(x).matmul(factor, x.reshape(*before, x.shape[axis], -1))
        else:
            x = x.reshape(-1, x.shape[axis]) @ factor.T
        x = x.reshape(*before, len(matrix), *after)
    return x
