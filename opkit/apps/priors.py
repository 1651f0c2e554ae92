"""The priors that are not quadratic, each as R(x) = g(transform(x)) with the prox of g."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import sigpy as sp
from sigpy.linop import Linop
from sigpy.prox import Prox

from opkit import threads
from opkit.apps.equations import NormalEquations
from opkit.apps.wavelet import UndecimatedHaar
from opkit.arrays import Array, Constant, as_finite, namespace
from opkit.checks import InputError, Shape, check_shape
from opkit.linops.lowrank import Mixing
from opkit.linops.roughness import Roughness

BLOCK = 8  # voxels along each axis
TILINGS = 4
MAX_THRESHOLD = 1e30  # it removes everything, and fits in single precision


class Prior(NamedTuple):
    transform: Linop
    prox: Prox


def total_variation(shape: Sequence[int], axes: Shape, frames: Shape) -> Prior:
    """The sum over voxels of the l2 norm of the differences along `axes` in all `frames`."""
    C = Roughness(shape, axes)
    return Prior(C, GroupNorm(C.oshape, (0, *(1 + axis for axis in frames)), np.ones(())))


def wavelet(shape: Sequence[int], axes: Shape, frames: Shape) -> Prior:
    """The sum over Haar details along `axes` of their l2 norm over `frames`."""
    W = UndecimatedHaar(shape, axes)
    return Prior(W, GroupNorm(W.oshape, tuple(1 + axis for axis in frames), W.weights()))


def locally_low_rank(shape: Sequence[int], axes: Shape, frames: Shape) -> Prior:
    """The sum over blocks along `axes` of the nuclear norm of (voxel, frame).

    It is averaged over shifted tilings, so that no block's edge shows. A single image has no
    frames, so each block's last axis stands in for them.
    """
    columns = frames
    if math.prod(shape[axis] for axis in frames) == 1:
        long = sorted(axis for axis in axes if shape[axis] > 1)
        if len(long) < 2:
            raise InputError("prior is 'llr' for one line of voxels, expected frames or an image")
        columns = (long[-1],)
    block = [
        size if axis in frames else min(size, BLOCK) if axis in axes else 1
        for axis, size in enumerate(shape)
    ]
    copies = Mixing(shape, np.full((TILINGS, 1), TILINGS**-0.5))
    transform = copies * sp.linop.Reshape(copies.ishape, shape)
    return Prior(transform, BlockNuclearNorm(shape, block, columns))


PRIORS: dict[str, Callable[[Sequence[int], Shape, Shape], Prior]] = {
    "tv": total_variation,
    "wavelet": wavelet,
    "llr": locally_low_rank,
}


class Rescaled(Prox):  # type: ignore[misc]
    """A caller's `prox`, which sees the problem in the units that the caller gave."""

    def __init__(self, prox: Prox, equations: NormalEquations) -> None:
        super().__init__(prox.shape)
        self.prox, self.equations = prox, equations

    def __call__(self, alpha: float, x: Array) -> Array:
        # Not `_prox`, whose errors SigPy turns into a bare RuntimeError.
        result = as_finite("the output of prior", self.prox(alpha, self.equations.restore(x)))
        check_shape("the output of prior", result.shape, x.shape)
        return self.equations.reduce(result)


class GroupNorm(Prox):  # type: ignore[misc]
    """The prox of the weighted sum of the l2 norms over `axes`."""

    def __init__(self, shape: Sequence[int], axes: Shape, weights: Array) -> None:
        super().__init__(shape)
        self.axes, self.weights = axes, Constant(weights)

    def _prox(self, alpha: float, x: Array) -> Array:
        norms = (abs(x) ** 2).sum(axis=self.axes, keepdims=True) ** 0.5
        return x * _shrinkage(norms, min(alpha, MAX_THRESHOLD) * self.weights.like(x))


class BlockNuclearNorm(Prox):  # type: ignore[misc]
    """The prox of the blocks' nuclear norms, with its own tiling for each copy of the series.

    A block's axes in `columns` index its matrix's columns, and its others the rows.
    """

    def __init__(self, shape: Sequence[int], block: Sequence[int], columns: Shape) -> None:
        super().__init__([TILINGS, *shape])
        self.block, self.columns = block, columns

    def _prox(self, alpha: float, copies: Array) -> Array:
        threshold = alpha / math.sqrt(TILINGS)
        with threads.serial_blas():
            shrunk = [
                self._shrink_blocks(x, tiling * BLOCK // TILINGS, threshold)
                for tiling, x in enumerate(copies)
            ]
        return namespace(copies).stack(shrunk)

    def _shrink_blocks(self, x: Array, shift: int, threshold: float) -> Array:
        # An axis that fits in one block is not cut. Rows of zeros change no singular value.
        widths, split, inside = [], [], []
        for size, block in zip(x.shape, self.block, strict=True):
            before = shift if 1 < block < size else 0
            count = math.ceil((before + size) / block)
            widths.append((before, count * block - before - size))
            split += [count, block]
            inside.append(slice(before, before + size))
        padded = namespace(x).pad(x, widths)
        within = sorted(range(x.ndim), key=self.columns.__contains__)
        order = [2 * axis for axis in range(x.ndim)] + [2 * axis + 1 for axis in within]
        blocks = padded.reshape(split).transpose(order)
        columns = math.prod(self.block[axis] for axis in self.columns)
        matrices = blocks.reshape(math.prod(split[::2]), -1, columns)
        shrunk = _shrink_singular_values(matrices, threshold).reshape(blocks.shape)
        return shrunk.transpose(np.argsort(order).tolist()).reshape(padded.shape)[tuple(inside)]


def _shrink_singular_values(matrices: Array, threshold: float) -> Array:
    """Through the Gram matrix, which is quicker than an SVD but needs double precision."""
    double = matrices.astype(np.complex128)
    squares, vectors = namespace(double).linalg.eigh(double.conj().swapaxes(1, 2) @ double)
    kept = vectors * _shrinkage(abs(squares) ** 0.5, threshold)[:, None]
    return matrices @ (kept @ vectors.conj().swapaxes(1, 2)).astype(matrices.dtype)


def _shrinkage(norms: Array, threshold: Array) -> Array:
    """The factor that takes `threshold` off each norm, and stops at zero."""
    xp = namespace(norms)
    return xp.maximum(norms - threshold, 0) / xp.maximum(norms, np.finfo(norms.dtype).tiny)
