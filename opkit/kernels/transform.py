"""The compiled FFT between an image and a `prime_factor.Layout`, for several coils at a time.

Grids and maps are (point, lane), so one index serves every coil in a few vector instructions.
Each radix is compiled once, and reached through its address: so a whole transform is one call
from Python, and a new grid size compiles little.
"""

import functools
import math
import threading
from collections.abc import Callable
from typing import Any, NamedTuple

import numba
import numpy as np

from opkit.arrays import Array, shared
from opkit.checks import Shape
from opkit.kernels.prime_factor import Layout, Pass
from opkit.kernels.simd import butterfly, call, load, multiply_add, read_tuple, store, vdot, zeros

Decorator = Callable[[Callable[..., Any]], Any]
OPTIONS = {"cache": True, "error_model": "numpy", "no_cfunc_wrapper": True}
compiled: Decorator = numba.njit(nogil=True, **OPTIONS)
# For functions that only compiled code calls, and that allocate nothing. It compiles sooner.
inner: Decorator = numba.njit(no_cpython_wrapper=True, _nrt=False, **OPTIONS)

CACHE_LINE_BYTES = 64
REGISTER_BYTES = 32
STRIP_BYTES = 2**23  # of all slabs, that the outer passes take at a time
KEPT_BYTES = 2**26  # of each kind of scratch memory, that a thread keeps between calls
TILE = 128  # rows that are transposed at a time
MAX_LANES = 16
MAX_GRID_VALUES = 2**25  # 256 MB a thread in single precision, unless two lanes need more

_scratch = threading.local()


class Schedule(NamedTuple):
    """A `Layout` for the compiled code. Offsets count values, not points."""

    slabs: Array
    padding: Array
    cells: Array
    slab_size: int
    strip_size: int
    inner: Array  # (pass, 6): its function, stride, run, start count, and where its starts
    outer: Array  # and its twiddle factors begin in these two
    starts: Array
    twiddles: Array


def schedule(layout: Layout, lanes: int, dtype: np.dtype) -> Schedule:
    """It holds addresses, so it is valid in this process only."""
    per_point = layout.grid[0] * lanes * dtype.itemsize
    strip = min(layout.slab_points, max(1, STRIP_BYTES // per_point // 4) * 4)
    passes = layout.inner + layout.outer
    runs = [one.run for one in layout.inner] + [layout.slab_points] * len(layout.outer)
    starts, twiddles, rows = [np.zeros(0, np.intp)], [np.zeros(0)], []
    for one, run in zip(passes, runs, strict=True):
        width = math.gcd(run * lanes, REGISTER_BYTES // dtype.itemsize)
        function = _pass_function(one, width, dtype).address
        places = sum(map(len, starts)), sum(map(len, twiddles))
        rows.append([function, one.stride * lanes, run * lanes, len(one.starts), *places])
        starts.append(one.starts * lanes)
        twiddles.append(one.twiddles.ravel())
    inside, outside = np.split(np.array(rows, np.intp).reshape(-1, 6), [len(layout.inner)])
    return Schedule(
        layout.slabs * lanes,
        layout.padding * lanes,
        layout.cells * lanes,
        layout.slab_points * lanes,
        strip * lanes,
        inside,
        outside,
        np.concatenate(starts),
        np.concatenate(twiddles).astype(dtype),
    )


def lane_blocks(channels: int, points: int, wanted: int) -> tuple[int, int]:
    """How many blocks of coils share a grid each, and their width, to which the last is padded.

    Wide blocks are the most efficient. They are narrowed to fit in memory, and to make `wanted`
    blocks for the threads, but not below a register.
    """
    widest = min(MAX_LANES, max(2, MAX_GRID_VALUES // points // 4 * 4))
    blocks = max(math.ceil(channels / widest), min(wanted, math.ceil(channels / 4)))
    unit = 4 if min(widest, channels) > 2 else 2
    lanes = math.ceil(channels / blocks / unit) * unit
    return math.ceil(channels / lanes), lanes


def in_lanes(array: Array, blocks: int, lanes: int, out: Array = None) -> Array:
    """(image, channel, group, n) as (image, group, block, part, n, lane), in its first part.

    The channels that are missing are zero.
    """
    images, _, groups, n = array.shape
    out = np.empty((images, groups, blocks, 1, n, lanes), array.dtype) if out is None else out
    _repack(np.require(array, requirements=["C", "W"]), out, True)
    return out


@shared
def packed_maps(maps: Array, blocks: int, lanes: int, dtype: np.dtype) -> Array:
    """(coil, *image) as (block, *image, lane)."""
    flat = maps.astype(dtype, copy=False).reshape(1, len(maps), 1, -1)
    return in_lanes(flat, blocks, lanes).reshape(blocks, *maps.shape[1:], lanes)


def from_lanes(packed: Array, channels: int) -> Array:
    """The inverse of `in_lanes`."""
    images, groups, *_, n, _ = packed.shape
    array = np.empty((images, channels, groups, n), packed.dtype)
    _repack(array, packed, False)
    return array


@compiled
def _repack(array: Array, packed: Array, inward: bool) -> None:
    """NumPy takes four times as long over a transposition this narrow."""
    images, groups, blocks, _, n, lanes = packed.shape
    for unit in range(images * groups * blocks):
        i, s, block = unit // (groups * blocks), unit // blocks % groups, unit % blocks
        rows = packed[i, s, block, 0]
        for first in range(0, n, TILE):
            for lane in range(lanes):
                channel, span = block * lanes + lane, range(first, min(first + TILE, n))
                if channel >= array.shape[1]:
                    for m in span:
                        rows[m, lane] = 0
                elif inward:
                    for m in span:
                        rows[m, lane] = array[i, channel, s, m]
                else:
                    for m in span:
                        array[i, channel, s, m] = rows[m, lane]


def scratch(kind: str, shape: Shape, dtype: np.dtype) -> Array:
    """Aligned memory, until this thread next asks for that kind. Fresh pages would cost more."""
    size = math.prod(shape) * dtype.itemsize
    buffer = getattr(_scratch, kind, None)
    if buffer is None or len(buffer) < size:
        buffer = np.empty(size + CACHE_LINE_BYTES, np.uint8)
        buffer = buffer[-buffer.ctypes.data % CACHE_LINE_BYTES :]
        if size <= KEPT_BYTES:
            setattr(_scratch, kind, buffer)
    return buffer[:size].view(dtype).reshape(shape)


def static(count: int) -> Shape:
    """`count` in a form that Numba knows at compile time."""
    return (0,) * count


@inner
def to_spectrum(
    grid: Array, plan: Schedule, image: Array, spatial: Array, maps: Array, lanes: Shape
) -> None:
    """The FFT of image[j] spatial[j] maps[j, c]. Where several j share a cell, they are summed."""
    n, zero, j = len(lanes), zeros(grid, lanes), 0
    depth = image.size // (plan.slabs.size * plan.cells.size)
    for slab in plan.slabs:
        clear(grid, slab, plan.slab_size, lanes)
        for cell in plan.cells:
            coils = zero
            for voxel in range(np.uintp(j), np.uintp(j + depth)):  # unsigned, so it cannot wrap
                value = image[voxel] * spatial[voxel]
                coils = multiply_add(value, load(maps, n * np.intp(voxel), lanes), coils)
            j += depth
            store(grid, slab + cell, coils)
        _run(grid, slab, plan, plan.inner, plan.slab_size, -1)
    for first in range(0, plan.slab_size, plan.strip_size):
        size = min(plan.strip_size, plan.slab_size - first)
        for slab in plan.padding:
            clear(grid, slab + first, size, lanes)
        _run(grid, first, plan, plan.outer, size, -1)


@inner
def from_spectrum(
    grid: Array, plan: Schedule, image: Array, spatial: Array, maps: Array, lanes: Shape
) -> None:
    """Add the adjoint of `to_spectrum` to `image`, and leave the grid zero.

    If `image` is empty, the coils are not combined: each voxel's are stored in `maps`.
    """
    n, j = len(lanes), 0
    depth = image.size // (plan.slabs.size * plan.cells.size)
    for first in range(0, plan.slab_size, plan.strip_size):
        size = min(plan.strip_size, plan.slab_size - first)
        _run(grid, first, plan, plan.outer, size, 1)
        for slab in plan.padding:
            clear(grid, slab + first, size, lanes)
    for slab in plan.slabs:
        _run(grid, slab, plan, plan.inner, plan.slab_size, 1)
        for cell in plan.cells:
            coils = load(grid, slab + cell, lanes)
            if not depth:
                store(maps, n * j, coils)
                j += 1
            for voxel in range(np.uintp(j), np.uintp(j + depth)):
                combined = vdot(load(maps, n * np.intp(voxel), lanes), coils)
                image[voxel] += spatial[voxel].conjugate() * combined
            j += depth
        clear(grid, slab, plan.slab_size, lanes)


@inner
def clear(grid: Array, first: int, size: int, lanes: Shape) -> None:
    for index in range(first, first + size, len(lanes)):
        store(grid, index, zeros(grid, lanes))


@inner
def mix(
    values: Array, span: tuple[int, int], step: int, matrices: Array, spare: Array, lanes: Shape
) -> None:
    """For each pack in `span`, multiply it and those `step` further on by a matrix, in place.

    `matrices` has one for each, or one for all.
    """
    n, rank, zero = len(lanes), matrices.shape[1], zeros(values, lanes)
    for first in range(span[0], span[1], n):
        matrix = matrices[np.uintp((first - span[0]) // n * (len(matrices) > 1))]
        if rank == 1:
            store(values, first, multiply_add(matrix[0, 0], load(values, first, lanes), zero))
            continue
        for j in range(rank):
            store(spare, n * j, load(values, first + step * j, lanes))
        for i in range(rank):
            total = zero
            for j in range(rank):
                total = multiply_add(matrix[i, j], load(spare, n * j, lanes), total)
            store(values, first + step * i, total)


@inner
def _run(grid: Array, first: int, plan: Schedule, passes: Array, longest: int, sign: int) -> None:
    for step in range(len(passes)):
        i = step if sign < 0 else len(passes) - 1 - step
        pointers = (
            np.intp(grid.ctypes.data) + first * grid.itemsize,
            np.intp(plan.starts.ctypes.data) + passes[i, 4] * plan.starts.itemsize,
            np.intp(plan.twiddles.ctypes.data) + passes[i, 5] * grid.itemsize,
        )
        call(
            passes[i, 0], (*pointers, passes[i, 1], min(passes[i, 2], longest), passes[i, 3], sign)
        )


def _pass_function(one: Pass, width: int, dtype: np.dtype) -> Any:
    turns = static(one.twiddles.shape[1])
    return _compile_pass(static(one.radix), turns, static(width), dtype)


@functools.cache
def _compile_pass(radix: Shape, turns: Shape, lanes: Shape, dtype: np.dtype) -> Any:
    def one_pass(
        grid: Any, starts: Any, twiddles: Any, stride: int, run: int, count: int, sign: int
    ) -> None:
        values = numba.carray(grid, 1)
        for i in range(count):
            factors = read_tuple(twiddles, i * len(turns), turns)
            if sign < 0:
                for index in range(starts[i], starts[i] + run, len(lanes)):
                    butterfly(values, index, stride, factors, False, radix, lanes)
            else:
                for index in range(starts[i], starts[i] + run, len(lanes)):
                    butterfly(values, index, stride, factors, True, radix, lanes)

    value, integer = numba.types.CPointer(numba.from_dtype(dtype)), numba.intp
    signature = numba.void(value, numba.types.CPointer(integer), value, *[integer] * 4)
    return numba.cfunc(signature, cache=True, error_model="numpy")(one_pass)
