"""The library transforms: ducc0 on the CPU, cuFFT on a GPU. No other module imports ducc0."""

import threading

import ducc0
import numpy as np

from opkit import threads
from opkit.arrays import Array, on_cpu
from opkit.checks import Shape


def fft_in_place(x: Array, axes: Shape, *, inverse: bool = False) -> None:
    """Overwrite `x` with its uncentred transform, unscaled in both directions."""
    if on_cpu(x):
        ducc0.fft.c2c(x, axes, not inverse, out=x, nthreads=threads.available())
        return
    from cupyx.scipy import fft

    transform, norm = (fft.ifftn, "forward") if inverse else (fft.fftn, "backward")
    result = transform(x, axes=axes, norm=norm, overwrite_x=True)  # CuPy caches the plan
    if result.data.ptr != x.data.ptr:
        x[...] = result


class LibraryNufft:
    """The unscaled transform between one flattened image and `coord` (sample, ndim)."""

    def __init__(self, shape: Shape, coord: Array, tol: float, real: np.dtype) -> None:
        self.shape, self.lock = shape, threading.Lock()  # a plan keeps state while it runs
        self.plan = ducc0.nufft.plan(
            nu2u=False,
            coord=(coord / shape).astype(real),
            grid_shape=shape,
            epsilon=tol,
            nthreads=threads.available(),
            periodicity=1.0,
        )

    def forward(self, image: Array, out: Array = None) -> Array:
        with self.lock:
            return self.plan.u2nu(grid=image.reshape(self.shape), forward=True, out=out)

    def adjoint(self, samples: Array) -> Array:
        with self.lock:
            return self.plan.nu2u(points=samples, forward=False).ravel()
