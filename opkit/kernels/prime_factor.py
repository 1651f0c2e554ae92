"""The FFT of a grid whose last axis is the coils.

Gridding and convolution are free to choose the order of the grid's points. With a size of
8 x 9, say, and the Good-Thomas order, the transform is 8- and 9-point DFTs along the axes of an
8 x 9 array: no twiddle factors, no reordering, no copies. Their tables absorb the order. Only a
prime's power that is too large for one DFT, as in 64 = 8 x 8, needs twiddle factors.
"""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from opkit.arrays import Array, cis
from opkit.checks import Shape

PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23)
MAX_RADIX = 9
TWIDDLE_COST = 0.15


@functools.cache
def radices(length: int) -> tuple[Shape, ...] | None:
    """For each prime's power in `length`, the DFTs that make it up. None for a large prime."""
    powers = []
    for prime in PRIMES:
        exponent = 0
        while length % prime == 0:
            length, exponent = length // prime, exponent + 1
        passes = math.ceil(exponent / max(1, int(math.log(MAX_RADIX + 0.5, prime))))
        powers.append(tuple(prime ** ((exponent + i) // passes) for i in range(passes)))
    return tuple(filter(None, powers)) if length == 1 else None


def cost_per_point(length: int) -> float:
    """In units of one interpolation tap. A fit to timings."""
    powers = radices(length)
    if powers is None:
        return math.inf
    return sum(TWIDDLE_COST * (len(power) - 1) + sum(map(_radix_cost, power)) for power in powers)


def _radix_cost(radix: int) -> float:
    return radix / 4 if radix > MAX_RADIX else 0.9 + radix / 13


@functools.cache
def good_length(minimum: int) -> int:
    """The cheapest to transform, of those that are at least `minimum`."""
    lengths = range(minimum, minimum + 1 + minimum // 7 + 2)
    return min(lengths, key=lambda n: n * (cost_per_point(n) + 1))


class Pass(NamedTuple):
    """DFTs of `radix` points, `stride` apart, from each of `run` points after each start."""

    radix: int
    stride: int
    run: int
    starts: Array
    twiddles: Array  # (start, radix - 1) for the outputs after the first, or (start, 0)


class Layout:
    """Where the points of a grid lie in memory, and the passes that transform it.

    A slab is the points that share their index on the first axis. The inner passes transform one
    slab, while it is in cache, and leave out the lines that hold only padding. The outer passes
    then transform a few neighbouring points of every slab at a time.

    Args:
        grid: Its shape, of at least two axes.
        occupied: For each axis, the points that hold voxels. The others are padding.

    Attributes:
        slabs, padding: Where the slabs that hold voxels start, in their order, and the others.
        cells: Where a slab's voxels lie within it.
    """

    def __init__(self, grid: Shape, occupied: list[Array]) -> None:
        self.grid = grid
        self._digits: list[list[list[tuple[int, int]]]] = []  # by axis and prime: (radix, stride)
        self.points = 1
        for axis in reversed(range(len(grid))):
            if axis == 0:
                self.points = self.slab_points = _uncontended(self.points)
            self._digits.insert(0, [])
            for power in reversed(radices(grid[axis]) or ()):
                self._digits[0].insert(0, [])
                for radix in reversed(power):
                    stride = _uncontended(self.points)
                    self._digits[0][0].insert(0, (radix, stride))
                    self.points = radix * stride

        self.slabs, *inner = (self._image_order(*axis) for axis in enumerate(occupied))
        self.padding = np.setdiff1d(self._image_order(0, np.arange(grid[0])), self.slabs)
        self.cells = _outer_sum(inner)
        self.outer = list(self._passes(0, []))
        self.inner = [
            one_pass
            for axis in reversed(range(1, len(grid)))
            for one_pass in self._passes(axis, list(map(np.sort, inner[: axis - 1])))
        ]

    def spectrum_order(self, axis: int, k: Array) -> Array:
        """The offsets of frequencies `k` along `axis`. They wrap around."""
        return sum((_offsets(k, digits) for digits in self._digits[axis]), 0 * k)

    def _image_order(self, axis: int, j: Array) -> Array:
        offsets = 0 * j
        for digits in self._digits[axis]:
            power = math.prod(radix for radix, _ in digits)
            offsets = offsets + _offsets(j * pow(self.grid[axis] // power, -1, power), digits[::-1])
        return offsets

    def _passes(self, axis: int, lines: list[Array]) -> Iterator[Pass]:
        primes = self._digits[axis]
        for p, digits in enumerate(primes):
            for d, (radix, stride) in enumerate(digits):
                before = [digit for earlier in primes[:p] for digit in earlier] + digits[:d]
                # An inner pass runs through the later primes' digits, which follow in memory.
                after = [digit for later in primes[p + 1 :] for digit in later if axis == 0]
                steps = [step * np.arange(count) for count, step in before + after]
                rest = np.arange(math.prod(count for count, _ in digits[d + 1 :]))
                starts = _outer_sum([*lines, *steps, _offsets(rest, digits[:d:-1])])
                outputs = np.arange(1, radix if len(rest) > 1 else 1) / (radix * len(rest))
                twiddles = cis(-2 * np.pi * np.outer(np.resize(rest, len(starts)), outputs))
                yield Pass(radix, stride, digits[-1][1], starts, twiddles)


def _offsets(index: Array, digits: list[tuple[int, int]]) -> Array:
    """Where `index` lies, if its digits have these radices and strides, least significant first."""
    offsets = 0 * index
    for radix, stride in digits:
        index, digit = np.divmod(index, radix)
        offsets = offsets + digit * stride
    return offsets


def _uncontended(stride: int) -> int:
    """Pad to an odd multiple of 4: whole registers, spread over the cache's sets."""
    return stride if stride < 32 else (stride + 3) // 4 * 4 | 4


def _outer_sum(offsets: list[Array]) -> Array:
    return np.ravel(sum(np.ix_(*offsets)))
