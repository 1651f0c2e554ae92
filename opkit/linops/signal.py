"""What `Sense` was given, and the base of the routes that compute it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from opkit import threads
from opkit.arrays import Array, Constant
from opkit.kernels.segmentation import Segmentation
from opkit.linops.algebra import Operator


class Signal(NamedTuple):
    """One frame's checked terms. Equal arrays are one `Constant`, so `is` compares them."""

    maps: Constant
    mask: Constant | None = None
    coord: Constant | None = None
    shot_phase: Constant | None = None
    segmentation: Segmentation | None = None
    tol: float = 0.0  # gridding's share

    @property
    def oshape(self) -> tuple[int, ...]:
        coils, *image = self.maps.shape
        return coils, *(image if self.coord is None else self.coord.shape[:-1])


class Route(Operator):
    """y[r] = frame r's signal of sum_l mixing[r, l] U[l], from (rank, *image) to (frame, ...).

    Attributes:
        cost: Of a gridded route's normal operator, in interpolation taps for one coil.
    """

    thread_safe = True
    cost: float

    def __init__(self, signals: Sequence[Signal], mixing: Array) -> None:
        first = signals[0]
        super().__init__([len(signals), *first.oshape], [mixing.shape[1], *first.maps.shape[1:]])
        self.mixing = Constant(mixing)

    @property
    def route(self) -> str:
        """What it does, in words."""
        raise NotImplementedError


def mix(matrix: Array, arrays: Array) -> Array:
    """`matrix` times the first axis of `arrays`. It may return `arrays` itself."""
    if isinstance(matrix, np.ndarray) and matrix.shape == (1, 1) and matrix[0, 0] == 1:
        return arrays
    with threads.serial_blas():
        return (matrix @ arrays.reshape(len(arrays), -1)).reshape(-1, *arrays.shape[1:])
