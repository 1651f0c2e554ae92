"""Gridding on a GPU: as many groups and segments at a time as memory allows, with all coils."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import sigpy as sp

from opkit.arrays import Array, namespace
from opkit.kernels import cuda
from opkit.kernels.encoding import Encoder, Encoding
from opkit.kernels.fft import fft_in_place
from opkit.kernels.gather_tables import interpolation_table, spreading_table

LANES = 16  # coils that one CUDA thread keeps in registers


class BatchedEncoder(Encoder):
    """Grids are (group, segment, coil, point)."""

    def __init__(self, encoding: Encoding, like: Array) -> None:
        super().__init__(encoding)
        plan, device, real = encoding.plan, sp.get_device(like), like.real.dtype

        def put(array: Array, dtype: object) -> Array:
            return sp.to_device(np.ascontiguousarray(array, dtype), device)  # type: ignore[call-overload]

        self.points, self.lanes = math.prod(plan.grid), min(LANES, encoding.channels)
        cells = np.ravel_multi_index(np.ix_(*(w.cells for w in plan.windows)), plan.grid).ravel()
        voxel_of = np.full(self.points, -1)
        voxel_of[cells] = np.arange(cells.size)
        self.cells, self.voxel_of = put(cells, np.int32), put(voxel_of, np.int32)
        self.arm_of, self.weight_of = (
            put(x, np.int32) for x in (encoding.arm_of, encoding.phase_of)
        )
        self.weights = put(encoding.weights(like.dtype, plan.deapodization), like.dtype)
        self.maps = None if encoding.maps is None else put(encoding.maps, like.dtype)
        self.spatial, self.temporal = (
            put(x.host, like.dtype) for x in (encoding.spatial, encoding.temporal)
        )
        points, taps = interpolation_table(plan, encoding.arms, real)
        self.rows = put(points.swapaxes(1, 2), np.int32), put(taps.swapaxes(1, 2), real)
        table = spreading_table(points, taps, self.points)
        self.columns = put(table.samples, np.int32), put(table.taps, real)
        self.spans, self.extra_spans = (put(x, np.int64) for x in (table.spans, table.extra_spans))
        self.owners = put(table.owners, np.int32)

    def forward(self, images: Array) -> Array:
        xp, length = namespace(images), self.encoding.oshape[-1]
        samples = xp.zeros(self.encoding.oshape, images.dtype)
        maps, separate = self.maps, self.maps is None
        if separate:
            maps = xp.ascontiguousarray(images.swapaxes(0, 1))
            images = xp.ones((1, self.encoding.voxels), images.dtype)
        terms = xp.ascontiguousarray(images), self.weights, self.weight_of, self.spatial, maps
        for grid, batch in self._batches(images):
            jobs = math.prod(grid.shape[:2]) * self.points
            self._launch("embed", jobs, grid, batch, *terms, self.voxel_of, int(separate))
            self._transform(grid, inverse=False)
            tables = samples, self.arm_of, self.temporal, *self.rows, self.rows[0].shape[1]
            self._launch("interpolate", len(grid) * length, grid, batch, *tables)
        return samples

    def adjoint(self, y: Array) -> Array:
        xp, (count, coils, groups, _) = namespace(y), y.shape
        samples, voxels = xp.ascontiguousarray(y), self.encoding.voxels
        images = xp.zeros(
            (coils, groups, voxels) if self.maps is None else (count, voxels), y.dtype
        )
        terms = images, self.weights, self.weight_of, self.spatial, self.maps
        for grid, batch in self._batches(y):
            self._spread(samples, grid, batch)
            self._transform(grid, inverse=True)
            first, last = batch[0], batch[0] + len(grid) - 1
            if self.maps is None:
                planes = grid[:, 0].take(self.cells, axis=-1).swapaxes(0, 1)
                images[:, first : last + 1] = planes * self.weights[0]
            else:
                jobs = (last // groups - first // groups + 1) * voxels
                self._launch("extract", jobs, grid, batch, *terms, self.cells)
        return images

    def _batches(self, like: Array) -> Iterator[tuple[Array, tuple[int, int]]]:
        """Each batch's grids, with its first group and first segment."""
        groups, segments = self.encoding.arm_of.size, len(self.spatial)
        unit = self.encoding.channels, self.points
        buffer = cuda.batch_buffer(groups * segments, unit, like)
        some_segments = min(segments, len(buffer))
        some_groups = len(buffer) // some_segments
        for first in itertools.product(
            range(0, groups, some_groups), range(0, segments, some_segments)
        ):
            shape = min(some_groups, groups - first[0]), min(some_segments, segments - first[1])
            yield buffer[: math.prod(shape)].reshape(*shape, *unit), first

    def _spread(self, samples: Array, grid: Array, batch: tuple[int, int]) -> None:
        tables = samples, self.arm_of, self.temporal, *self.columns
        units, count = math.prod(grid.shape[:2]), self.owners.shape[1]
        self._launch("spread", units * self.points, grid, batch, *tables, self.spans)
        if count:
            extras = namespace(grid).empty((*grid.shape[:-1], count), grid.dtype)
            self._launch("spread", units * count, extras, batch, *tables, self.extra_spans)
            self._launch(
                "collect", extras.size, grid, batch, extras, count, self.arm_of, self.owners
            )

    def _transform(self, grid: Array, *, inverse: bool) -> None:
        shape = self.encoding.plan.grid
        fft_in_place(grid.reshape(-1, *shape), tuple(range(1, 1 + len(shape))), inverse=inverse)

    def _launch(
        self, name: str, jobs: int, grid: Array, first: tuple[int, int], *rest: Array
    ) -> None:
        encoding, (_, coils, groups, length) = self.encoding, self.encoding.oshape
        sizes = (*first, *grid.shape[:2], groups, self.temporal.shape[1], coils, grid.shape[3])
        arguments = jobs, *sizes, encoding.voxels, encoding.depth, length, grid, *rest
        cuda.launch(name, self.lanes, grid, jobs, arguments)
