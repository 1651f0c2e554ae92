"""A wavelet transform that favours no position in the image, at any size."""

import math
from collections.abc import Sequence

import numpy as np

from opkit.arrays import Array, namespace
from opkit.checks import Shape
from opkit.linops.algebra import Operator

LEVELS = 2


class UndecimatedHaar(Operator):
    """The Haar transform at every shift: (*shape) -> (band, *shape), coarsest band first.

    Its adjoint is its inverse.

    >>> UndecimatedHaar((3,), [0])(np.array([0.0, 2.0, 6.0])).real
    array([[ 1.,  4.,  3.],
           [ 1.,  2., -3.]])
    """

    def __init__(self, shape: Sequence[int], axes: Shape) -> None:
        # Each level splits the coarsest band so far, along the axes that are long enough.
        self.levels = [
            (2**level, long)
            for level in range(LEVELS)
            if (long := [axis for axis in axes if shape[axis] >= 2 ** (level + 1)])
        ]
        bands = 1 + sum(2 ** len(long) - 1 for _, long in self.levels)
        super().__init__([bands, *shape], shape)

    def weights(self) -> Array:
        """What makes the weighted l1 norm the mean, over shifts, of an orthonormal transform's.

        They are zero for the coarsest band, and for the details that wrap around an edge.
        """
        position = np.indices(self.ishape, sparse=True)
        inside, share = np.ones([1] * len(self.ishape), bool), 1.0
        details: list[Array] = []
        for step, axes in self.levels:
            for axis in axes:
                inside = inside & (position[axis] + 2 * step <= self.ishape[axis])
            share /= math.sqrt(2 ** len(axes))
            details = [share * inside] * (2 ** len(axes) - 1) + details
        return np.stack(np.broadcast_arrays(0 * inside, *details))

    def shares(self) -> Array:
        """(band,): the fraction of white noise's energy that each holds."""
        share, details = 1.0, []
        for _, axes in self.levels:
            share /= 2 ** len(axes)
            details += [share] * (2 ** len(axes) - 1)
        return np.array([share, *reversed(details)])

    def _apply(self, x: Array) -> Array:
        xp = namespace(x)
        bands = xp.empty(self.oshape, x.dtype)
        bands[-1] = x
        for step, axes, block in self._blocks(bands):
            block[0] = block[-1] / 2 ** len(axes)
            for done, axis in enumerate(axes):
                sums, differences = block[: 2**done], block[2**done : 2 ** (done + 1)]
                following = xp.roll(sums, -step, 1 + axis)
                xp.subtract(following, sums, out=differences)
                sums += following
        return bands

    def _apply_adjoint(self, y: Array) -> Array:
        xp, bands = namespace(y), y.copy()
        for step, axes, block in reversed(self._blocks(bands)):
            for done, axis in reversed(list(enumerate(axes))):
                sums, differences = block[: 2**done], block[2**done : 2 ** (done + 1)]
                following = xp.roll(sums + differences, step, 1 + axis)
                sums -= differences
                sums += following
            block[-1] = block[0] / 2 ** len(axes)
        return bands[-1].copy()

    def _apply_normal(self, x: Array) -> Array:
        return x.copy()

    def _blocks(self, bands: Array) -> list[tuple[int, list[int], Array]]:
        """Each level with its view of `bands`, whose first band is the next level's last."""
        blocks, stop = [], len(bands)
        for step, axes in self.levels:
            start = stop - 2 ** len(axes)
            blocks.append((step, axes, bands[start:stop]))
            stop = start + 1
        return blocks
