"""Gridding on a GPU: as many groups and segments at a time as memory allows, with all coils."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse
import sigpy as sp

from opkit.arrays import Array, namespace
from opkit.kernels import cuda
from opkit.kernels.encoding import Encoder, Encoding
from opkit.kernels.fft import fft_in_place
from opkit.kernels.plan import Plan

LANES = 16  # coils that one CUDA thread keeps in registers


class BatchedEncoder(Encoder):
    """Grids are (group, segment, coil, point), and samples (group, sample, coil)."""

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
        self.spatial, self.temporal = encoding.spatial.like(like), encoding.temporal.like(like)
        # The adjoint gathers through the transpose: that needs no atomics, and is repeatable.
        matrices = [_interpolation_matrix(plan, arm, real) for arm in encoding.arms]
        self.rows, self.columns = (
            (put(matrix.indptr, np.int64), put(matrix.indices, np.int32), put(matrix.data, real))
            for matrix in (
                scipy.sparse.vstack(matrices, "csr"),
                scipy.sparse.vstack([matrix.T.tocsr() for matrix in matrices], "csr"),
            )
        )

    def forward(self, images: Array) -> Array:
        xp, (count, coils, groups, length) = namespace(images), self.encoding.oshape
        samples = xp.zeros((count * groups, length, coils), images.dtype)
        maps, separate = self.maps, self.maps is None
        if separate:
            maps = xp.ascontiguousarray(images.swapaxes(0, 1))
            images = xp.ones((1, self.encoding.voxels), images.dtype)
        terms = xp.ascontiguousarray(images), self.weights, self.weight_of, self.spatial, maps
        for grid, batch in self._batches(images):
            jobs = math.prod(grid.shape[:2]) * self.points
            self._launch("embed", jobs, grid, batch, *terms, self.voxel_of, int(separate))
            self._transform(grid, inverse=False)
            jobs = len(grid) * length
            self._launch("interpolate", jobs, grid, batch, samples, *self._tables(self.rows))
        return xp.ascontiguousarray(
            samples.reshape(count, groups, length, -1).transpose(0, 3, 1, 2)
        )

    def adjoint(self, y: Array) -> Array:
        xp, (count, coils, groups, _) = namespace(y), y.shape
        samples, voxels = xp.ascontiguousarray(y.transpose(0, 2, 3, 1)), self.encoding.voxels
        images = xp.zeros(
            (coils, groups, voxels) if self.maps is None else (count, voxels), y.dtype
        )
        terms = images, self.weights, self.weight_of, self.spatial, self.maps
        for grid, batch in self._batches(y):
            jobs = math.prod(grid.shape[:2]) * self.points
            self._launch("spread", jobs, grid, batch, samples, *self._tables(self.columns))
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

    def _tables(self, matrix: tuple[Array, ...]) -> tuple[Array, ...]:
        return *matrix, self.arm_of, self.temporal

    def _transform(self, grid: Array, *, inverse: bool) -> None:
        shape = self.encoding.plan.grid
        fft_in_place(grid.reshape(-1, *shape), tuple(range(1, 1 + len(shape))), inverse=inverse)

    def _launch(
        self, name: str, jobs: int, grid: Array, first: tuple[int, int], *rest: Array
    ) -> None:
        encoding, (_, coils, groups, length) = self.encoding, self.encoding.oshape
        sizes = (*first, *grid.shape[:2], groups, self.temporal.shape[1], coils, self.points)
        arguments = jobs, *sizes, encoding.voxels, encoding.depth, length, grid, *rest
        cuda.launch(name, self.lanes, grid, jobs, arguments)


def _interpolation_matrix(plan: Plan, coord: Array, dtype: np.dtype) -> scipy.sparse.csr_matrix:
    count = len(coord)
    columns, values = np.zeros((count, 1), np.int32), np.ones((count, 1), dtype)
    for length, (first, weights) in zip(plan.grid, plan.taps(coord, dtype), strict=True):
        points = ((first[:, None] + np.arange(weights.shape[1])) % length).astype(np.int32)
        columns = (columns[:, :, None] * length + points[:, None]).reshape(count, -1)
        values = (values[:, :, None] * weights[:, None]).reshape(count, -1)
    rows = np.arange(count + 1) * columns.shape[1]
    shape = (count, math.prod(plan.grid))
    return scipy.sparse.csr_matrix((values.ravel(), columns.ravel(), rows), shape)
