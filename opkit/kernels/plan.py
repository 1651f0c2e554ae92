"""The cheapest oversampled grid that reaches a tolerance."""

import functools
import math
from dataclasses import dataclass

import numpy as np

from opkit import threads
from opkit.arrays import Array
from opkit.checks import InputError, Shape
from opkit.kernels.prime_factor import Layout, cost_per_point, good_length
from opkit.kernels.window import Window, window

OVERSAMPLINGS = (1.15, 1.2, 1.25, 4 / 3, 1.4, 1.5, 5 / 3, 2.0)
MAX_WIDTH = 16
MAX_SIZE = 25_200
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

    @property
    def deapodization(self) -> Array:
        """(*image), with the 1/sqrt(n) of a unitary transform."""
        product = functools.reduce(np.multiply.outer, (w.deapodization for w in self.windows))
        return product / math.sqrt(product.size)

    @functools.cached_property
    def layout(self) -> Layout:
        windows = [window(1, 1, 1)] * (len(self.windows) < 2) + list(self.windows)
        return Layout(tuple(w.grid for w in windows), [w.cells for w in windows])

    def cost(self, samples: int) -> float:
        """Of one transform, in interpolation taps. Clearing a grid point costs about one."""
        cost: float = samples * math.prod(w.width for w in self.windows) + math.prod(self.grid)
        for axis, length in enumerate(self.grid):
            # Lines that hold only padding are not transformed.
            points = math.prod(self.shape[:axis]) * math.prod(self.grid[axis:])
            cost += points * cost_per_point(length)
        return cost

    def taps(self, coord: Array, dtype: np.dtype) -> list[tuple[Array, Array]]:
        """`Window.taps` for each axis of `coord` (sample, ndim)."""
        with threads.serial_blas():
            return [w.taps(k, dtype) for w, k in zip(self.windows, coord.T, strict=True)]


def check_size(shape: Shape) -> None:
    if max(shape) > MAX_SIZE:
        raise InputError(f"the image is {shape}, expected at most {MAX_SIZE} voxels on an axis")


def integer_axes(coord: Array) -> tuple[bool, ...]:
    """The axes on which `coord` (..., ndim) holds whole numbers only."""
    columns = coord.reshape(-1, coord.shape[-1]).T
    return tuple(not (k[:64] % 1).any() and not (k % 1).any() for k in columns)


@functools.lru_cache(maxsize=256)
def plan_gridding(shape: Shape, integer: tuple[bool, ...], samples: int, tol: float) -> Plan:
    """The cheapest plan for transforms of `samples` that keeps every voxel within `tol`."""
    exact = [
        size == 1 or (whole and cost_per_point(size) < math.inf)
        for size, whole in zip(shape, integer, strict=True)
    ]
    axis_tol = tol / math.sqrt(max(1, exact.count(False)))
    with threads.serial_blas():
        plans = [
            Plan(
                tuple(
                    window(size, size, 1) if whole else _narrowest(size, oversampling, axis_tol)
                    for size, whole in zip(shape, exact, strict=True)
                )
            )
            for oversampling in OVERSAMPLINGS
        ]
    accurate = [
        plan
        for plan in plans
        if all(w.error <= axis_tol for w in plan.windows)
        and math.prod(w.gain for w in plan.windows) * SINGLE_ROUNDING <= tol
    ]
    # Only double precision can reach a tolerance for which every plan amplifies rounding too much.
    return min(accurate, key=lambda plan: plan.cost(samples), default=plans[-1])


def _narrowest(size: int, oversampling: float, tol: float) -> Window:
    least = good_length(math.ceil(size * oversampling))
    # The error never falls faster with the width than this.
    bound = math.log(1 / tol) / (math.pi * math.sqrt(1 - size / least))
    for width in range(min(max(2, int(bound)), MAX_WIDTH), MAX_WIDTH + 1):
        found = window(size, least if least >= width else good_length(width), width)
        if found.error <= tol:
            break
    return found
