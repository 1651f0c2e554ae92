"""Gridding on the CPU: compiled loops, vectorised across coils."""

import math

import numpy as np

from opkit.arrays import Array
from opkit.checks import Shape
from opkit.kernels import loops
from opkit.kernels.gridder import Gridder
from opkit.kernels.plan import Plan

CACHE_LINE_BYTES = 64
REGISTER_BYTES = 32
TILE = 8  # samples are visited tile by tile, so that their grid points stay in cache


class SimdGridder(Gridder):
    def __init__(self, plan: Plan, coord: Array, like: Array) -> None:
        super().__init__(plan, len(coord), like)
        self.layout = plan.layout
        self.cells = self.layout.cells
        self.table = _table(plan, coord, like.real.dtype)

    def _new_grid(self, like: Array) -> Array:
        size = self.layout.points * like.shape[1]
        buffer = np.empty(size + CACHE_LINE_BYTES, like.dtype)
        start = -buffer.ctypes.data % CACHE_LINE_BYTES // like.itemsize
        return buffer[start : start + size].reshape(self.layout.points, -1)

    def _embed(self, grid: Array, image: Array, spatial: Array, maps: Array) -> None:
        loops.embed(grid, self.cells, image, spatial, maps, _static(grid.shape[1]))

    def _extract(self, grid: Array, image: Array, spatial: Array, maps: Array) -> None:
        loops.extract(grid, self.cells, image, spatial, maps, _static(grid.shape[1]))

    def _transform(self, grid: Array, *, inverse: bool) -> None:
        passes, sign = (self.layout.passes[::-1], 1) if inverse else (self.layout.passes, -1)
        for radix, stride, starts in passes:
            lanes = math.gcd(stride * grid.shape[1], REGISTER_BYTES // grid.itemsize)
            loops.transform(grid, starts, stride, sign, _static(radix), _static(lanes))

    def _interpolate(self, grid: Array, temporal: Array, samples: Array) -> None:
        loops.interpolate(grid, self.table, temporal, samples, _static(grid.shape[1]))

    def _spread(self, grid: Array, temporal: Array, samples: Array) -> None:
        loops.spread(grid, self.table, temporal, samples, _static(grid.shape[1]))


def _static(count: int) -> Shape:
    """`count` in a form that Numba knows at compile time."""
    return (0,) * count


def _table(plan: Plan, coord: Array, dtype: np.dtype) -> loops.Table:
    first, weights = zip(*plan.taps(coord), strict=True)
    tiles = np.ravel_multi_index([index // TILE for index in first], plan.grid)
    order = np.argsort(tiles, kind="stable")
    # Each axis's offsets run on past its end, so that the loops need not wrap.
    offsets = [
        plan.layout.spectrum_order(axis, np.arange(window.grid + window.width))
        for axis, window in enumerate(plan.windows)
    ]
    starts = np.cumsum([0, *map(len, offsets[:-1])])
    missing = 3 - len(plan.grid)  # these axes get one tap of weight 1, at offsets[0] = 0
    first_taps = np.pad(np.stack(first, axis=1) + starts, [(0, 0), (missing, 0)]).astype(np.uint32)
    z, y, x = (
        axis.astype(dtype)[order] for axis in (np.ones((len(coord), 1)),) * missing + weights
    )
    return loops.Table(
        order, first_taps[order], np.concatenate(offsets), z, y, x, _static(x.shape[1])
    )
