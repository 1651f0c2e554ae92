"""The compiled inner loops of CPU gridding.

Grids, maps and samples are (point, coil), so one table entry serves every coil in a few vector
instructions. Every grid counts as 3-D here: missing leading axes have length 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numba

from opkit.arrays import Array
from opkit.checks import Shape
from opkit.kernels.simd import butterfly, load, multiply_add, store, vdot, zeros

compiled: Callable[[Callable[..., Any]], Any] = numba.njit(
    nogil=True, cache=True, error_model="numpy"
)


class Table(NamedTuple):
    """Which grid points each sample touches, and by how much. Rows are in grid order."""

    sample: Array  # (row,): the sample that the row describes
    first: Array  # (row, 3): where its taps along z, y and x start in `offsets`
    offsets: Array  # of successive grid points along each axis in turn
    z: Array  # (row, tap): its weights along z
    y: Array
    x: Array
    x_taps: Shape  # its length, known at compile time, lets the innermost loop unroll


@compiled
def embed(
    grid: Array, cells: Array, image: Array, spatial: Array, maps: Array, lanes: Shape
) -> None:
    """grid[cells[j], c] = image[j] spatial[j] maps[j, c]"""
    n, zero = len(lanes), zeros(grid, lanes)
    for j in range(cells.size):
        coils = multiply_add(image[j] * spatial[j], load(maps, n * j, lanes), zero)
        store(grid, n * cells[j], coils)


@compiled
def extract(
    grid: Array, cells: Array, image: Array, spatial: Array, maps: Array, lanes: Shape
) -> None:
    """Add the adjoint of `embed` to `image`."""
    n = len(lanes)
    for j in range(cells.size):
        combined = vdot(load(maps, n * j, lanes), load(grid, n * cells[j], lanes))
        image[j] += spatial[j].conjugate() * combined


@compiled
def transform(
    grid: Array, starts: Array, stride: int, sign: int, radix: Shape, lanes: Shape
) -> None:
    """One pass of the FFT. Here `lanes` is the width of a register, not the number of coils."""
    coils = grid.shape[1]
    for start in starts:
        for index in range(coils * start, coils * (start + stride), len(lanes)):
            butterfly(grid, index, coils * stride, sign, radix, lanes)


@compiled
def interpolate(grid: Array, table: Table, temporal: Array, samples: Array, lanes: Shape) -> None:
    """samples[m, c] += temporal[m] * (the grid of coil c at sample m)"""
    n, zero = len(lanes), zeros(grid, lanes)
    for row in range(table.sample.size):
        z, y, x = _offsets(table, row)
        value = zero
        for i in range(table.z.shape[1]):
            for j in range(table.y.shape[1]):
                line = zero
                for k in range(len(table.x_taps)):
                    point = load(grid, n * (z[i] + y[j] + x[k]), lanes)
                    line = multiply_add(table.x[row, k], point, line)
                value = multiply_add(table.z[row, i] * table.y[row, j], line, value)
        m = table.sample[row]
        store(samples, n * m, multiply_add(temporal[m], value, load(samples, n * m, lanes)))


@compiled
def spread(grid: Array, table: Table, temporal: Array, samples: Array, lanes: Shape) -> None:
    """Add the adjoint of `interpolate` to `grid`."""
    n, zero = len(lanes), zeros(grid, lanes)
    for row in range(table.sample.size):
        z, y, x = _offsets(table, row)
        m = table.sample[row]
        value = multiply_add(temporal[m].conjugate(), load(samples, n * m, lanes), zero)
        for i in range(table.z.shape[1]):
            for j in range(table.y.shape[1]):
                line = multiply_add(table.z[row, i] * table.y[row, j], value, zero)
                start = z[i] + y[j]
                for k in range(len(table.x_taps)):
                    cell = n * (start + x[k])
                    store(grid, cell, multiply_add(table.x[row, k], line, load(grid, cell, lanes)))


@compiled
def _offsets(table: Table, row: int) -> tuple[Array, Array, Array]:
    offsets, first = table.offsets, table.first
    return offsets[first[row, 0] :], offsets[first[row, 1] :], offsets[first[row, 2] :]
