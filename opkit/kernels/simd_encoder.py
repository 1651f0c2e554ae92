"""Gridding on the CPU: compiled loops, vectorised across coils."""

import math
from typing import Any

import numpy as np

from opkit import threads
from opkit.arrays import Array, Constant
from opkit.kernels import loops
from opkit.kernels.encoding import Encoder, Encoding
from opkit.kernels.plan import Plan
from opkit.kernels.transform import (
    from_lanes,
    in_lanes,
    lane_blocks,
    packed_maps,
    schedule,
    scratch,
    static,
)

TILE = 8  # samples are visited tile by tile, so that their grid points stay in cache


class SimdEncoder(Encoder):
    def __init__(self, encoding: Encoding, like: Array) -> None:
        super().__init__(encoding)
        plan, self.dtype = encoding.plan, like.dtype
        groups, segments = encoding.arm_of.size, encoding.spatial.shape[0]
        wanted = threads.available() // (groups * segments)
        self.blocks, self.lanes = lane_blocks(encoding.channels, plan.layout.points, wanted)
        self.schedule = schedule(plan.layout, self.lanes, self.dtype)
        self.table = _table(plan, encoding.arms, self.lanes, like.real.dtype)
        self.terms = loops.Terms(
            encoding.arm_of,
            encoding.phase_of,
            encoding.weights(self.dtype, plan.deapodization),
            encoding.spatial.like(like),
            encoding.temporal.like(like),
        )
        self.maps: Array = None
        if encoding.maps is not None:
            self.maps = packed_maps(encoding.maps, self.blocks, self.lanes, self.dtype)

    def forward(self, images: Array) -> Array:
        if self.maps is None:
            maps = in_lanes(images[None], self.blocks, self.lanes)[0, :, :, 0]
            images = np.ones((1, self.encoding.voxels), self.dtype)
        else:
            maps = self.maps[None]
        return from_lanes(self._sample(images, maps), self.encoding.channels)

    def adjoint(self, y: Array) -> Array:
        samples = in_lanes(y, self.blocks, self.lanes, self._samples())
        if self.maps is not None:
            return self._backproject(samples)
        shape = y.shape[2], self.blocks, self.encoding.voxels, self.lanes
        packed, nothing = scratch("images", shape, self.dtype), np.empty((1, 0), self.dtype)
        self._each(lambda units: self._call(loops.backproject, units, nothing, packed, samples))
        (images,) = from_lanes(packed[None, :, :, None], y.shape[1])
        images *= self.terms.weights[0]
        return images

    def normal(self, images: Array, grams: Constant | None = None) -> Array:
        samples = self._sample(images, self.maps[None])
        if grams is not None:
            matrices, lanes = grams.like(images), static(self.lanes)
            threads.run(
                lambda parts: loops.couple(samples, matrices, (parts.start, parts.stop), lanes),
                threads.chunks(len(matrices)),
                threaded=True,
            )
        return self._backproject(samples)

    def _sample(self, images: Array, maps: Array) -> Array:
        images, samples = np.require(images, requirements=["C", "W"]), self._samples()
        self._each(lambda units: self._call(loops.sample, units, images, maps, samples))
        for part in range(1, samples.shape[3]):
            samples[:, :, :, 0] += samples[:, :, :, part]
        return samples

    def _backproject(self, samples: Array) -> Array:
        per_image = math.prod(samples.shape[1:4])

        def work(units: range) -> tuple[slice, Array]:
            rows = slice(units[0] // per_image, units[-1] // per_image + 1)
            part = np.zeros((rows.stop - rows.start, self.encoding.voxels), self.dtype)
            self._call(loops.backproject, units, part, self.maps[None], samples)
            return rows, part

        images = np.zeros((len(samples), self.encoding.voxels), self.dtype)
        for rows, part in self._each(work):
            images[rows] += part
        return images

    def _parts(self) -> int:
        """How many parts the segments are cut into, so that all threads get an equal share."""
        units, workers = self.encoding.arm_of.size * self.blocks, threads.available()
        parts = 1 if units > 8 * workers else workers // math.gcd(workers, units)
        return min(parts, len(self.terms.spatial))

    def _samples(self) -> Array:
        images, _, groups, count = self.encoding.oshape
        shape = images, groups, self.blocks, self._parts(), count, self.lanes
        return scratch("samples", shape, self.dtype)

    def _each(self, work: Any) -> list[Any]:
        units = self.encoding.arm_of.size * self.blocks * self._parts()
        return threads.run(work, threads.chunks(units), threaded=True)

    def _call(self, loop: Any, units: range, images: Array, maps: Array, samples: Array) -> None:
        grid = scratch("grid", (self.encoding.plan.layout.points * self.lanes,), self.dtype)
        fixed = self.schedule, self.table, self.terms, static(self.lanes)
        loop((units.start, units.stop), images, maps, samples, grid, *fixed)


def _table(plan: Plan, arms: Array, lanes: int, dtype: np.dtype) -> loops.Table:
    count, length, ndim = arms.shape
    scale = np.divide(plan.grid, plan.shape) / TILE
    tiles = np.zeros((count, length), np.uint16)  # this narrow, NumPy sorts them by radix
    for axis, k in enumerate(np.moveaxis(arms, -1, 0)):
        side = plan.grid[axis] // TILE + 2
        tiles = tiles * np.uint16(side) + (k * scale[axis] + side / 2).astype(int).astype(np.uint16)
    order = np.argsort(tiles, kind="stable")
    rows = (order + length * np.arange(count)[:, None]).ravel()
    first, weights = zip(*plan.taps(arms.reshape(-1, ndim).take(rows, axis=0), dtype), strict=True)

    # Each axis's offsets run on past its end, so that the loops need not wrap.
    layout_axes = range(len(plan.layout.grid))[-ndim:]
    offsets = [
        plan.layout.spectrum_order(axis, np.arange(window.grid + window.width)) * lanes
        for axis, window in zip(layout_axes, plan.windows, strict=True)
    ]
    # The missing axes get one tap of weight 1, at offsets[0] = 0.
    first_taps = np.zeros((count * length, 3), np.uint32)
    for axis, start in enumerate(np.cumsum([0, *map(len, offsets[:-1])])):
        first_taps[:, axis - ndim] = first[axis] + start
    ones = (np.ones(count * length, dtype),) * (3 - ndim)
    z, y, x = (taps.reshape(count, length, -1) for taps in ones + weights)
    return loops.Table(
        order.astype(np.uint32),
        first_taps.reshape(count, length, 3),
        np.concatenate(offsets),
        *(z, y, x, static(x.shape[2])),
    )
