"""A convolution between coil maps: the normal operator on a grid, and in Toeplitz form."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from opkit import threads
from opkit.arrays import Array, Constant, namespace
from opkit.checks import Shape
from opkit.kernels.fft import fft_in_place
from opkit.kernels.prime_factor import Layout, cost_per_point
from opkit.kernels.transform import (
    Schedule,
    compiled,
    from_spectrum,
    lane_blocks,
    mix,
    packed_maps,
    schedule,
    scratch,
    static,
    to_spectrum,
)

BATCH_VALUES = 2**25  # in the library's grids at a time
LINES_AT_ONCE = 8  # neighbouring columns share their cache lines
MAX_RESPONSE_VALUES = 2**26  # a route that would need more does without a convolution


@dataclass(frozen=True, eq=False)
class Convolution:
    """y[a] = sum_c conj(maps[c]) IFFT(sum_b response[k, a, b] FFT(maps[c] x[b]))

    Images are zero-padded to `grid` and transformed along `axes` only, unscaled and uncentred.
    """

    maps: Constant  # (coil, *image)
    axes: Shape
    response: Constant  # (*grid, rank, rank)

    @property
    def grid(self) -> Shape:
        return self.response.shape[:-2]


def convolution_cost(shape: Shape, grid: Shape, rank: int) -> float:
    """For one image and coil in one direction, in interpolation taps."""
    cost: float = math.prod(grid) * (1 + 1.25 * rank) + 2.5 * math.prod(shape)
    for axis, length in enumerate(grid):
        cost += math.prod(shape[:axis]) * math.prod(grid[axis:]) * cost_per_point(length)
    return cost


class Convolver(ABC):
    """A `Convolution` on one device, in one precision."""

    def __init__(self, convolution: Convolution) -> None:
        self.maps, self.axes, self.grid = convolution.maps, convolution.axes, convolution.grid
        self.response = convolution.response

    @abstractmethod
    def __call__(self, x: Array) -> Array:
        """(rank, *image) to the same."""


class LibraryConvolver(Convolver):
    def __init__(self, convolution: Convolution, like: Array) -> None:
        super().__init__(convolution)
        image = self.maps.shape[1:]
        lengths = dict(zip(self.axes, self.grid, strict=True))
        self.padded = [lengths.get(axis, size) for axis, size in enumerate(image)]
        self.inside = (..., *map(slice, image))
        others = [axis for axis in range(len(image)) if axis not in self.axes]
        by_pair = np.moveaxis(np.expand_dims(self.response.host, others), (-2, -1), (0, 1))
        self.by_pair = Constant(by_pair[:, :, None]).like(like)

    def __call__(self, x: Array) -> Array:
        xp, maps, axes = namespace(x), self.maps.like(x), tuple(2 + axis for axis in self.axes)
        result, step = xp.zeros_like(x), max(1, BATCH_VALUES // (len(x) * math.prod(self.padded)))
        for first in range(0, len(maps), step):
            some = maps[first : first + step]
            grids = xp.zeros((len(x), len(some), *self.padded), x.dtype)
            xp.multiply(some, x[:, None], out=grids[self.inside])
            fft_in_place(grids, axes)
            grids = sum(
                (self.by_pair[:, b] * grids[b] for b in range(1, len(x))),
                self.by_pair[:, 0] * grids[0],
            )
            fft_in_place(grids, axes, inverse=True)
            result += (some.conj() * grids[self.inside]).sum(axis=1)
        return result


class SimdConvolver(Convolver):
    """Each position on the axes that are not transformed is a problem that stays in cache."""

    def __init__(self, convolution: Convolution, like: Array) -> None:
        super().__init__(convolution)
        coils, *image = self.maps.shape
        others = [axis for axis in range(len(image)) if axis not in self.axes]
        self.order = [0, *(1 + axis for axis in (*others, *self.axes))]
        self.lines = math.prod(image[axis] for axis in others)
        sizes = [1] * (len(self.axes) < 2) + [image[axis] for axis in self.axes]
        grid = (1, *self.grid)[-len(sizes) :]
        layout = Layout(grid, [np.arange(size) for size in sizes])
        rank = self.response.shape[-1]
        self.points, wanted = layout.points, threads.available() // self.lines
        blocks, self.lanes = lane_blocks(coils, rank * layout.points, wanted)
        self.schedule = schedule(layout, self.lanes, like.dtype)
        maps = self.maps.host.transpose(self.order).reshape(coils, self.lines, -1)
        self.packed = packed_maps(maps, blocks, self.lanes, like.dtype)
        places = sum(np.ix_(*(layout.spectrum_order(a, np.arange(n)) for a, n in enumerate(grid))))
        self.matrices = np.zeros((layout.points, rank, rank), like.dtype)
        self.matrices[places] = self.response.host.reshape(*grid, rank, rank)

    def __call__(self, x: Array) -> Array:
        ordered = np.require(x, requirements="W").transpose(self.order)
        images, blocks = ordered.reshape(len(x), self.lines, -1), range(len(self.packed))
        # Threads take different lines of one result or, failing that, different coils.
        if self.lines >= threads.available():
            results = [np.empty_like(images)]
            tasks = [(lines, blocks, results[0]) for lines in threads.chunks(self.lines)]
        else:
            lines = range(self.lines)
            tasks = [(lines, some, np.empty_like(images)) for some in threads.chunks(len(blocks))]
            results = [result for *_, result in tasks]

        def work(task: tuple[range, range, Array]) -> None:
            lines, some, result = task
            grids = scratch("grid", (len(x), self.points * self.lanes), x.dtype)
            fixed = self.packed[some.start : some.stop], self.matrices, self.schedule
            _convolve((lines.start, lines.stop), images, result, grids, *fixed, static(self.lanes))

        threads.run(work, tasks, threaded=True)
        total = sum(results[1:], results[0]).reshape(ordered.shape)
        return np.ascontiguousarray(total.transpose(np.argsort(self.order)))


@compiled
def _convolve(
    lines: tuple[int, int],
    images: Array,
    results: Array,
    grids: Array,
    maps: Array,
    matrices: Array,
    plan: Schedule,
    lanes: Shape,
) -> None:
    """`images` and `results` are (rank, line, voxel), with any strides."""
    rank, _, voxels = images.shape
    tile = min(LINES_AT_ONCE, lines[1] - lines[0])
    own, ones = np.empty((2, tile, rank, voxels), images.dtype), np.ones(voxels, images.dtype)
    spare = np.empty(rank * len(lanes), images.dtype)
    for first in range(lines[0], lines[1], tile):
        count = min(tile, lines[1] - first)
        sources, targets = images[:, first : first + count], results[:, first : first + count]
        own[1] = 0
        for a in range(rank):
            for j in range(voxels):
                for i in range(count):
                    own[0, i, a, j] = sources[a, i, j]
        for i in range(count):
            for block in range(len(maps)):
                coils = maps[block, first + i]
                for a in range(rank):
                    to_spectrum(grids[a], plan, own[0, i, a], ones, coils, lanes)
                mix(grids, (0, grids.shape[1]), grids.shape[1], matrices, spare, lanes)
                for a in range(rank):
                    from_spectrum(grids[a], plan, own[1, i, a], ones, coils, lanes)
        for a in range(rank):
            for j in range(voxels):
                for i in range(count):
                    targets[a, i, j] = own[1, i, a, j]
