"""Operators that multiply voxel by voxel, or sample by sample."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from sigpy.linop import Linop

from opkit.arrays import Array, Constant, cis, constant
from opkit.checks import InputError, as_shape, check_broadcasts, check_shape
from opkit.linops.algebra import Operator, Product, weighted_normal


class Mask(Operator):
    """y = mask * x, where `mask` is real and broadcasts to `shape`.

    A boolean mask samples; any other weights.

    >>> import numpy as np
    >>> Mask((3,), [True, False, True])(np.ones(3, np.complex64))
    array([1.+0.j, 0.+0.j, 1.+0.j], dtype=complex64)
    """

    thread_safe = True

    def __init__(self, shape: Sequence[int], mask: Array) -> None:
        shape = as_shape("shape", shape)
        super().__init__(shape, shape)
        self.mask = constant("mask", mask, real=True)
        check_broadcasts("mask", self.mask.shape, shape)

    def _apply(self, x: Array) -> Array:
        return x * self.mask.like(x)

    def _apply_adjoint(self, y: Array) -> Array:
        return self._apply(y)

    def __mul__(self, other: Any) -> Any:
        return Weighted(self, other) if isinstance(other, Linop) else super().__mul__(other)


class Weighted(Product):
    """Mask * A, whose normal keeps the shortcut of A if the weights can be folded into it."""

    def _apply_normal(self, x: Array) -> Array:
        if x.dtype == np.complex128 or self._folded is None:
            return super()._apply_normal(x)
        scaled = self._peak * x.reshape(self._folded.ishape)
        return self._peak * self._folded(scaled).reshape(x.shape)

    @functools.cached_property
    def _peak(self) -> float:
        """It stays outside the shortcut, where its square could leave single precision."""
        return float(np.abs(self.outer.mask.host).max()) or 1.0

    @functools.cached_property
    def _folded(self) -> Linop | None:
        return weighted_normal(self.inner, (self.outer.mask.host.astype(float) / self._peak) ** 2)


class CoilMaps(Operator):
    """y[c] = maps[c] * x, from (*batch, *image) to (coil, *batch, *image).

    `maps` is (coil, *image). `ishape` is the image's shape unless given.

    >>> import numpy as np
    >>> CoilMaps(np.ones((8, 4, 6)), ishape=(2, 4, 6))
    <[8, 2, 4, 6]x[2, 4, 6]> CoilMaps Linop>
    """

    thread_safe = True

    def __init__(self, maps: Array, ishape: Sequence[int] | None = None) -> None:
        self.maps = as_images("maps", maps, "coil")
        coils, *image = self.maps.shape
        ishape = as_shape("ishape", image if ishape is None else ishape)
        check_shape("the image in ishape", ishape[-len(image) :], image, "that of maps")
        super().__init__([coils, *ishape], ishape)
        self._broadcast = (coils, *[1] * (len(ishape) - len(image)), *image)

    def _apply(self, x: Array) -> Array:
        return self.maps.like(x).reshape(self._broadcast) * x

    def _apply_adjoint(self, y: Array) -> Array:
        return (self.maps.like(y).reshape(self._broadcast).conj() * y).sum(axis=0)


class ShotPhase(Operator):
    """y[s] = exp(+i phase[s]) * x, from (*image) to (shot, *image). `phase` is in radians.

    >>> import numpy as np
    >>> ShotPhase([[0.0], [np.pi / 2]])(np.ones(1)).round(3)
    array([[1.+0.j],
           [0.+1.j]])
    """

    thread_safe = True

    def __init__(self, phase: Array) -> None:
        self.phase = as_images("phase", phase, "shot", real=True)
        super().__init__(self.phase.shape, self.phase.shape[1:])

    def _apply(self, x: Array) -> Array:
        return cis(self.phase.like(x)) * x

    def _apply_adjoint(self, y: Array) -> Array:
        return (cis(-self.phase.like(y)) * y).sum(axis=0)


def as_images(name: str, value: Array, first_axis: str, *, real: bool = False) -> Constant:
    images = constant(name, value, real=real)
    if not 2 <= len(images.shape) <= 4:
        raise InputError(
            f"{name} has shape {images.shape}, expected ({first_axis}, *image) "
            "with one to three image axes"
        )
    return images
