"""What a peer supplies: its transforms of a batch of images."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opkit.arrays import Array

Function = Callable[[Array], Array]


class Transform(NamedTuple):
    """(batch, *image) to (batch, sample) and back.

    Both directions are offered an array for their result, which they may ignore.
    """

    forward: Callable[[Array, Array], Array]
    adjoint: Callable[[Array, Array], Array]
    gain: float = 1.0  # what either must be multiplied by to follow opkit's convention


class Library:
    """A subclass writes the parts that its library has, and takes its settings by keyword."""

    def __init__(self, device: int, threads: int) -> None:
        self.device, self.threads = device, threads

    def nufft(self, coord: Array, image: tuple[int, ...], batch: int) -> Transform:
        """`coord` is (sample, ndim), in cycles per field of view."""
        raise NotImplementedError

    def toeplitz(self, coord: Array, image: tuple[int, ...], mixing: Array) -> Function:
        """The normal operator on (rank, batch, *image), for `coord` (frame, sample, ndim)."""
        raise NotImplementedError

    def fft(self) -> tuple[Function, Function]:
        """The centred, unitary FFT over the last two axes, and its inverse."""
        raise NotImplementedError


def radians(coord: Array, image: tuple[int, ...]) -> Array:
    return (2 * np.pi * coord / image).astype(np.float32)
