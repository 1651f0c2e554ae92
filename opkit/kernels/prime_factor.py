"""The FFT of an oversampled grid whose last axis is the coils.

Gridding is free to choose the grid's size and the order of its points. With a size of
9 x 16, say, and the Good-Thomas order, the transform is 9- and 16-point DFTs along the axes of a
9 x 16 array: no twiddle factors, no reordering, no copies. The gridding tables absorb the order.
"""

import cmath
import itertools
import math
from bisect import bisect_left
from typing import Any, NamedTuple

import numpy as np

from opkit.arrays import Array
from opkit.checks import Shape

RADIX_CHOICES = ((1, 7), (1, 5, 25), (1, 3, 9), (1, 2, 4, 8, 16, 32))
RADICES = {
    math.prod(choice): tuple(radix for radix in choice if radix > 1)
    for choice in itertools.product(*RADIX_CHOICES)
}
"""Every length that can be transformed, with its coprime factors."""
LENGTHS = sorted(RADICES)
SLAB_POINTS = 2**15  # with 16 coils, 4 MB: what is transformed while it stays in cache


def next_length(minimum: int) -> int:
    return LENGTHS[bisect_left(LENGTHS, minimum)]


def cost_per_point(length: int) -> float:
    """In units of one interpolation tap. A fit to timings."""
    return sum(0.75 + radix / 8 for radix in RADICES[length])


def small_dft(x: list[Any]) -> list[Any]:
    """The DFT of a few values, of any type that adds and scales, as straight-line arithmetic."""
    n = len(x)
    if n == 2:
        return [x[0] + x[1], x[0] - x[1]]
    factor = next(p for p in range(2, n + 1) if n % p == 0)
    if factor < n:
        parts = [small_dft(x[j::factor]) for j in range(factor)]
        columns = [
            small_dft([part[k] * _root(j * k, n) for j, part in enumerate(parts)])
            for k in range(n // factor)
        ]
        return [column[j] for j in range(factor) for column in columns]

    # An odd prime: outputs k and n - k share their sums.
    pairs = range(1, n // 2 + 1)
    sums, differences = [x[j] + x[-j] for j in pairs], [(x[j] - x[-j]) * 1j for j in pairs]
    y = [sum(sums, x[0])] * n
    for k in pairs:
        even = sum((s * _root(j * k, n).real for j, s in enumerate(sums, 1)), x[0])
        first, *rest = (d * _root(j * k, n).imag for j, d in enumerate(differences, 1))
        odd = sum(rest, first)
        y[k], y[-k] = even + odd, even - odd
    return y


def _root(power: int, n: int) -> complex:
    quarters, remainder = divmod(4 * power, n)
    return cmath.exp(-2j * math.pi * power / n) if remainder else (1, -1j, -1, 1j)[quarters % 4]


class Pass(NamedTuple):
    """DFTs of `radix` points, `stride` apart, from each of `stride` points after each start."""

    radix: int
    stride: int
    starts: Array


class Layout:
    """Where the points of a grid lie in memory, and the passes that transform it.

    Args:
        grid: Its shape.
        occupied: For each axis, the points that hold voxels. The others are padding.
    """

    def __init__(self, grid: Shape, occupied: list[Array]) -> None:
        self.grid = grid
        self.factors: list[list[tuple[int, int]]] = [[] for _ in grid]  # (radix, stride)
        self.points = 1
        for factors, length in zip(reversed(self.factors), reversed(grid), strict=True):
            for radix in reversed(RADICES[length]):
                stride = _uncontended(self.points)
                factors.insert(0, (radix, stride))
                self.points = radix * stride

        voxels = [self._image_order(axis, points) for axis, points in enumerate(occupied)]
        self.cells = _outer_sum(voxels)

        # Lines that hold only padding are left out.
        outer, *inner = map(np.sort, voxels)
        slabs = np.array_split(outer, min(len(outer), 1 + self.points // SLAB_POINTS))
        self.passes = [
            one_pass
            for slab in slabs
            for axis in reversed(range(1, len(grid)))
            for one_pass in self._passes(axis, [slab, *inner[: axis - 1]])
        ] + self._passes(0, [np.zeros(1, int)])

    def spectrum_order(self, axis: int, k: Array) -> Array:
        """The offsets of frequencies `k` along `axis`. They wrap around."""
        return sum((k % radix * stride for radix, stride in self.factors[axis]), 0 * k)

    def _image_order(self, axis: int, j: Array) -> Array:
        terms = (
            j * pow(self.grid[axis] // radix, -1, radix) % radix * stride
            for radix, stride in self.factors[axis]
        )
        return sum(terms, 0 * j)

    def _passes(self, axis: int, lines: list[Array]) -> list[Pass]:
        steps = [stride * np.arange(radix) for radix, stride in self.factors[axis]]
        return [
            Pass(radix, stride, _outer_sum(lines + steps[:i]))
            for i, (radix, stride) in enumerate(self.factors[axis])
        ]


def _uncontended(stride: int) -> int:
    """Pad to an odd multiple of 4: whole registers, spread over the cache's sets."""
    return stride if stride < 32 else (stride + 3) // 4 * 4 | 4


def _outer_sum(offsets: list[Array]) -> Array:
    return np.ravel(sum(np.ix_(*offsets)))
