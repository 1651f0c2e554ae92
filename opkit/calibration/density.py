"""Density compensation."""

from collections.abc import Sequence

import numpy as np
import sigpy as sp

from opkit.arrays import Array, Constant, as_complex, as_finite, namespace
from opkit.checks import InputError, as_shape, check_count
from opkit.linops.fourier import NUFFT
from opkit.linops.sampling import Sampling


def density_weights(coord: Array, shape: Sequence[int], *, iterations: int = 30) -> Array:
    """The area of k-space that each sample stands for, (*samples), where a grid's have 1.

    So `A.H(weights * A(x))` is about x if `coord` (*samples, ndim), in cycles/FOV, samples an
    image of `shape` fully. Where it does not, the weights level off near 2.

    This is the iteration of Pipe and Menon (MRM 41:179, 1999). Its kernel is the transform of
    (1 - r)^2, r being the distance in fields of view. That is positive, and does not see the
    ring of aliasing that even a full spiral has at r = 1.

    >>> density_weights([[-1.0], [0.0], [0.0], [1.0]], (3,)).round(2)
    array([1. , 0.5, 0.5, 1. ])
    """
    coord, shape = as_finite("coord", coord, real=True), as_shape("shape", shape)
    if coord.ndim < 2 or coord.shape[-1] != len(shape):
        raise InputError(f"coord has shape {coord.shape}, expected (*samples, {len(shape)})")
    check_count("iterations", iterations)
    Sampling(shape, coord, per_shot=False)  # refuses wrong units in the caller's own terms
    xp = namespace(coord)
    with sp.get_device(coord):
        # Voxels are up to a field of view apart in either direction.
        F = NUFFT([2 * size for size in shape], 2.0 * coord)
        weights = xp.ones(F.oshape, as_complex(coord).real.dtype)
        distance = np.sqrt(sum(np.ix_(*[(np.arange(-n, n) / n) ** 2 for n in shape])))
        window = Constant(2 ** len(shape) * (1 - distance.clip(max=1)) ** 2).like(weights)
        own_share = window.mean()
        for _ in range(iterations):
            # A sample's own share is a lower bound, which gridding error could cross.
            weights /= xp.maximum(F(window * F.H(weights)).real, own_share * weights)
    return weights
