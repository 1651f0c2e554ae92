"""The compiled loops of CPU gridding. Every grid counts as 3-D: missing axes have length 1.

A unit of work is one group, one block of coils and one part of the segments. Units are numbered
in that order, and each has its own (sample, lane) in `samples`.
"""

from typing import NamedTuple

import numpy as np

from opkit.arrays import Array
from opkit.checks import Shape
from opkit.kernels.simd import load, multiply_add, store, zeros
from opkit.kernels.transform import (
    Schedule,
    clear,
    compiled,
    from_spectrum,
    inner,
    mix,
    to_spectrum,
)


class Table(NamedTuple):
    """Which grid points each sample touches, and by how much. An arm's rows are in grid order."""

    sample: Array  # (arm, row): the sample that the row describes
    first: Array  # (arm, row, 3): where its taps along z, y and x start in `offsets`
    offsets: Array  # of successive grid points along each axis in turn
    z: Array  # (arm, row, tap): its weights along z
    y: Array
    x: Array
    x_taps: Shape  # its length, known at compile time, lets the innermost loop unroll


class Terms(NamedTuple):
    """The arrays of an `Encoding`."""

    arm_of: Array  # (image, group)
    weight_of: Array
    weights: Array
    spatial: Array
    temporal: Array


@compiled
def sample(
    units: tuple[int, int],
    images: Array,
    maps: Array,
    samples: Array,
    grid: Array,
    plan: Schedule,
    table: Table,
    terms: Terms,
    lanes: Shape,
) -> None:
    """Fill `samples` (image, group, block, part, sample, lane). Maps may differ by group."""
    image = np.empty_like(images[0])
    for unit in range(*units):
        i, s, block, part, segments = _unit(unit, samples, terms)
        out, weights = samples[i, s, block, part], terms.weights[terms.weight_of[i, s]]
        for j in range(image.size):
            image[j] = images[i, j] * weights[j]
        clear(out, 0, out.size, lanes)
        for segment in range(*segments):
            to_spectrum(
                grid, plan, image, terms.spatial[segment], maps[s % len(maps), block], lanes
            )
            temporal = terms.temporal[segment, s % terms.temporal.shape[1]]
            _interpolate(grid, table, terms.arm_of[i, s], temporal, out, lanes)


@compiled
def backproject(
    units: tuple[int, int],
    images: Array,
    maps: Array,
    samples: Array,
    grid: Array,
    plan: Schedule,
    table: Table,
    terms: Terms,
    lanes: Shape,
) -> None:
    """Add the adjoint of `sample`, read from each block's first part, to `images`.

    They start at the first unit's image. If they are empty, the coils' images go into `maps`.
    """
    image, first = np.empty_like(images[0]), _unit(units[0], samples, terms)[0]
    clear(grid, 0, grid.size, lanes)
    for unit in range(*units):
        i, s, block, _, segments = _unit(unit, samples, terms)
        image[:] = 0
        for segment in range(*segments):
            temporal = terms.temporal[segment, s % terms.temporal.shape[1]]
            _spread(grid, table, terms.arm_of[i, s], temporal, samples[i, s, block, 0], lanes)
            own = maps[s % len(maps), block]
            from_spectrum(grid, plan, image, terms.spatial[segment], own, lanes)
        weights = terms.weights[terms.weight_of[i, s]]
        for j in range(image.size):
            images[i - first, j] += image[j] * weights[j].conjugate()


@compiled
def couple(samples: Array, grams: Array, parts: tuple[int, int], lanes: Shape) -> None:
    """Mix the images in the first part of `samples`, for these equal `parts` of each readout."""
    images, groups, blocks, splits, count, n = samples.shape
    spare, length = np.empty(images * n, samples.dtype), count // len(grams)
    for row in range(groups * blocks):
        for part in range(*parts):
            first = (row * splits * count + part * length) * n
            span, gram = (first, first + length * n), grams[part : part + 1]
            mix(samples, span, samples.size // images, gram, spare, lanes)


@inner
def _unit(unit: int, samples: Array, terms: Terms) -> tuple[int, int, int, int, tuple[int, int]]:
    _, groups, blocks, parts = samples.shape[:4]
    unit, part = divmod(unit, parts)
    unit, block = divmod(unit, blocks)
    count = len(terms.spatial)
    segments = count * part // parts, count * (part + 1) // parts
    return unit // groups, unit % groups, block, part, segments


@inner
def _interpolate(
    grid: Array, table: Table, arm: int, temporal: Array, samples: Array, lanes: Shape
) -> None:
    """samples[m, c] += temporal[m] * (the grid of coil c at sample m)"""
    n, zero, at = len(lanes), zeros(grid, lanes), table.offsets
    for row in range(table.sample.shape[1]):
        z, y, x = table.first[arm, row, 0], table.first[arm, row, 1], table.first[arm, row, 2]
        value = zero
        for i in range(table.z.shape[2]):
            for j in range(table.y.shape[2]):
                line, start = zero, at[np.uintp(z + i)] + at[np.uintp(y + j)]
                for k in range(len(table.x_taps)):
                    point = load(grid, start + at[np.uintp(x + k)], lanes)
                    line = multiply_add(table.x[arm, row, k], point, line)
                value = multiply_add(table.z[arm, row, i] * table.y[arm, row, j], line, value)
        m = table.sample[arm, row]
        store(samples, n * m, multiply_add(temporal[m], value, load(samples, n * m, lanes)))


@inner
def _spread(
    grid: Array, table: Table, arm: int, temporal: Array, samples: Array, lanes: Shape
) -> None:
    """Add the adjoint of `_interpolate` to `grid`."""
    n, zero, at = len(lanes), zeros(grid, lanes), table.offsets
    for row in range(table.sample.shape[1]):
        z, y, x = table.first[arm, row, 0], table.first[arm, row, 1], table.first[arm, row, 2]
        m = table.sample[arm, row]
        value = multiply_add(temporal[m].conjugate(), load(samples, n * m, lanes), zero)
        for i in range(table.z.shape[2]):
            for j in range(table.y.shape[2]):
                line = multiply_add(table.z[arm, row, i] * table.y[arm, row, j], value, zero)
                start = at[np.uintp(z + i)] + at[np.uintp(y + j)]
                for k in range(len(table.x_taps)):
                    cell = start + at[np.uintp(x + k)]
                    point = multiply_add(table.x[arm, row, k], line, load(grid, cell, lanes))
                    store(grid, cell, point)
