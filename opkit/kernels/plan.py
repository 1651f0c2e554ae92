"""The cheapest oversampled grid that reaches a tolerance."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from opkit import threads
from opkit.arrays import Array, Constant, shared
from opkit.checks import InputError, Shape
from opkit.kernels.prime_factor import LENGTHS, RADICES, Layout, cost_per_point, next_length
from opkit.kernels.window import Window, kaiser_bessel, on_grid

OVERSAMPLINGS = (1.15, 1.2, 1.25, 4 / 3, 1.4, 1.5, 5 / 3, 2.0)
WIDTHS = range(2, 17)
MAX_SIZE = LENGTHS[-1] // 2
SINGLE_ROUNDING = float(np.finfo(np.float32).eps) / 2


@dataclass(frozen=True, eq=False)
class Plan:
    """One window for each image axis."""

    windows: tuple[Window, ...]

    @property
    def shape(self) -> Shape:
        return tuple(window.size for window in self.windows)

    @property
    def grid(self) -> Shape:
        return tuple(window.grid for window in self.windows)

    @functools.cached_property
    def deapodization(self) -> Constant:
        """(*image), with the 1/sqrt(n) of a unitary transform."""
        product = functools.reduce(np.multiply.outer, (w.deapodization for w in self.windows))
        return Constant(product / math.sqrt(product.size))

    @functools.cached_property
    def layout(self) -> Layout:
        return Layout(self.grid, [window.cells for window in self.windows])

    def cost(self, samples: int) -> float:
        """Of one transform, in interpolation taps. Clearing a grid point costs about one."""
        cost: float = samples * math.prod(w.width for w in self.windows) + math.prod(self.grid)
        for axis, length in enumerate(self.grid):
            # Lines that hold only padding are not transformed.
            points = math.prod(self.shape[:axis]) * math.prod(self.grid[axis:])
            cost += points * cost_per_point(length)
        return cost

    def taps(self, coord: Array) -> list[tuple[Array, Array]]:
        """`Window.taps` for each axis of `coord` (sample, ndim)."""
        with threads.serial_blas():
            return [window.taps(k) for window, k in zip(self.windows, coord.T, strict=True)]


def plan_gridding(shape: Shape, coord: Array, tol: float) -> Plan:
    """The plan for `coord` (transform, sample, ndim) that keeps every voxel within `tol`."""
    if max(shape) > MAX_SIZE:
        raise InputError(f"the image is {shape}, expected at most {MAX_SIZE} voxels on an axis")
    integer = tuple(
        size == 1 or (size in RADICES and np.array_equal(k, k.round()))
        for size, k in zip(shape, coord.T, strict=True)
    )
    return _cheapest(shape, integer, coord.shape[1], tol)


@shared
def _cheapest(shape: Shape, integer: tuple[bool, ...], samples: int, tol: float) -> Plan:
    axis_tol = tol / math.sqrt(max(1, integer.count(False)))
    plans = [
        Plan(
            tuple(
                on_grid(size) if exact else _narrowest(size, oversampling, axis_tol)
                for size, exact in zip(shape, integer, strict=True)
            )
        )
        for oversampling in OVERSAMPLINGS
    ]
    accurate = [
        plan
        for plan in plans
        if all(window.error <= axis_tol for window in plan.windows)
        and math.prod(window.gain for window in plan.windows) * SINGLE_ROUNDING <= tol
    ]
    # Only double precision can reach a tolerance for which every plan amplifies rounding too much.
    return min(accurate, key=lambda plan: plan.cost(samples), default=plans[-1])


def _narrowest(size: int, oversampling: float, tol: float) -> Window:
    for width in WIDTHS:
        grid = next_length(max(math.ceil(size * oversampling), width))
        window = kaiser_bessel(size, grid, width)
        if window.error <= tol:
            break
    return window
