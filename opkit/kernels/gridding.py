"""A planned trajectory: its gridders on each device, and how work on it is divided."""

import math
from collections.abc import Hashable

from opkit import threads
from opkit.arrays import Array, on_cpu, placement, shared
from opkit.checks import Shape
from opkit.kernels.gridder import Gridder
from opkit.kernels.plan import Plan, plan_gridding
from opkit.kernels.simd_gridder import SimdGridder
from opkit.kernels.sparse_gridder import SparseGridder

MAX_LANES = 16
REGISTER_LANES = 4
MAX_GRID_VALUES = 2**25  # 256 MB a thread in single precision, unless one lane needs more


class Gridding:
    def __init__(self, plan: Plan, coord: Array) -> None:
        self.plan, self.coord = plan, coord
        self._gridders: dict[Hashable, list[Gridder]] = {}

    def gridders(self, like: Array) -> list[Gridder]:
        """One for each group of samples, on the device and in the precision of `like`."""
        key = placement(like)
        if key not in self._gridders:
            kind = SimdGridder if on_cpu(like) else SparseGridder
            self._gridders[key] = [kind(self.plan, group, like) for group in self.coord]
        return self._gridders[key]

    def lane_blocks(self, channels: int, tasks: int, like: Array) -> list[slice]:
        """Split coils, or a batch of images, into the blocks that share a grid.

        Wide blocks are the most efficient. They are narrowed to fit in memory, and to occupy
        the threads that `tasks`, the pieces of work in each block, would leave idle.
        """
        lanes = min(MAX_LANES, max(1, MAX_GRID_VALUES // math.prod(self.plan.grid)))
        unit = min(lanes, REGISTER_LANES)
        units = math.ceil(channels / unit)
        count = max(math.ceil(units / (lanes // unit)), _workers(like) // tasks)
        return [
            slice(block.start * unit, min(block.stop * unit, channels))
            for block in even_slices(units, count)
        ]


@shared
def plan_trajectory(image: Shape, coord: Array, tol: float) -> Gridding:
    """For `coord` (group, sample, ndim), which must not change afterwards."""
    return Gridding(plan_gridding(image, coord, tol), coord)


def parts_per_task(tasks: int, like: Array) -> int:
    """How many parts to cut each task into, so that all threads get an equal share."""
    return _workers(like) // math.gcd(_workers(like), tasks)


def even_slices(length: int, parts: int) -> list[slice]:
    parts = min(parts, length)
    return [slice(length * i // parts, length * (i + 1) // parts) for i in range(parts)]


def _workers(like: Array) -> int:
    return threads.available() if on_cpu(like) else 1
