"""SigPy's own transforms."""

import functools
from functools import partial

import numpy as np
import sigpy as sp

from benchmarks import measure
from benchmarks.peers import models
from benchmarks.peers.library import Function, Library, Transform
from opkit.arrays import Array


class SigPy(Library):
    def __init__(self, device: int, threads: int, **kernel: float) -> None:
        super().__init__(device, threads)
        self.kernel = kernel

    def nufft(self, coord: Array, image: tuple[int, ...], batch: int) -> Transform:
        A = sp.linop.NUFFT((batch, *image), self._put(coord), **self.kernel)
        return Transform(lambda x, _: A(x), lambda y, _: A.H(y))

    def toeplitz(self, coord: Array, image: tuple[int, ...], mixing: Array) -> Function:
        # `NUFFT(toeplitz=True).N` does the same, but computes the kernel anew for every coil.
        psf = sp.fourier.toeplitz_psf(self._put(coord[0]), image, **self.kernel)

        @functools.cache
        def normal(shape: tuple[int, ...]) -> sp.linop.Linop:
            padded = (*shape[:2], *psf.shape)
            F = sp.linop.FFT(padded, axes=(-2, -1)) * sp.linop.Resize(padded, shape)
            return F.H * sp.linop.Multiply(padded, psf) * F

        return lambda x: normal(x.shape)(x)

    def fft(self) -> tuple[Function, Function]:
        return partial(sp.fft, axes=(-2, -1)), partial(sp.ifft, axes=(-2, -1))

    def _put(self, coord: Array) -> Array:
        return sp.to_device(coord.astype(np.float32), self.device)


run = partial(measure.measure, partial(models.build, SigPy))
