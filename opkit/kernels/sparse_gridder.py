"""Gridding from library calls alone: a sparse matrix and an FFT. This is the GPU path."""

import math

import numpy as np
import scipy.sparse
import sigpy as sp

from opkit.arrays import Array, namespace, on_cpu
from opkit.kernels.fft import fft_in_place
from opkit.kernels.gridder import Gridder
from opkit.kernels.plan import Plan


class SparseGridder(Gridder):
    def __init__(self, plan: Plan, coord: Array, like: Array) -> None:
        super().__init__(plan, len(coord), like)
        self.grid = plan.grid
        cells = np.ravel_multi_index(np.ix_(*(w.cells for w in plan.windows)), plan.grid)
        self.cells = sp.to_device(cells.ravel(), sp.get_device(like))
        matrix = _interpolation_matrix(plan, coord).astype(like.dtype)
        self.matrix, self.transpose = matrix, matrix.T.tocsr()
        if not on_cpu(like):
            from cupyx.scipy.sparse import csr_matrix

            self.matrix, self.transpose = csr_matrix(self.matrix), csr_matrix(self.transpose)

    def _new_grid(self, like: Array) -> Array:
        return namespace(like).empty((math.prod(self.grid), like.shape[1]), like.dtype)

    def _embed(self, grid: Array, image: Array, spatial: Array, maps: Array) -> None:
        grid[self.cells] = (image * spatial)[:, None] * maps

    def _extract(self, grid: Array, image: Array, spatial: Array, maps: Array) -> None:
        image += spatial.conj() * (maps.conj() * grid[self.cells]).sum(axis=1)

    def _transform(self, grid: Array, *, inverse: bool) -> None:
        fft_in_place(grid.reshape(*self.grid, -1), tuple(range(len(self.grid))), inverse=inverse)

    def _interpolate(self, grid: Array, temporal: Array, samples: Array) -> None:
        samples += temporal[:, None] * (self.matrix @ grid)

    def _spread(self, grid: Array, temporal: Array, samples: Array) -> None:
        grid += self.transpose @ (temporal.conj()[:, None] * samples)


def _interpolation_matrix(plan: Plan, coord: Array) -> scipy.sparse.csr_matrix:
    count = len(coord)
    columns, values = np.zeros((count, 1), int), np.ones((count, 1))
    for length, (first, weights) in zip(plan.grid, plan.taps(coord), strict=True):
        points = (first[:, None] + np.arange(weights.shape[1])) % length
        columns = (columns[:, :, None] * length + points[:, None]).reshape(count, -1)
        values = (values[:, :, None] * weights[:, None]).reshape(count, -1)
    rows = np.arange(count + 1) * columns.shape[1]
    shape = (count, math.prod(plan.grid))
    return scipy.sparse.csr_matrix((values.ravel(), columns.ravel(), rows), shape).sorted_indices()
