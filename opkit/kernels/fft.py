"""The library FFT: ducc0 on the CPU, cuFFT on a GPU. No other module imports ducc0."""

import ducc0

from opkit import threads
from opkit.arrays import Array, namespace, on_cpu
from opkit.checks import Shape


def fft_in_place(x: Array, axes: Shape, *, inverse: bool = False) -> None:
    """Overwrite `x` with its uncentred transform, unscaled in both directions."""
    if on_cpu(x):
        ducc0.fft.c2c(x, axes, not inverse, out=x, nthreads=threads.available())
    elif inverse:
        x[...] = namespace(x).fft.ifftn(x, axes=axes, norm="forward")
    else:
        x[...] = namespace(x).fft.fftn(x, axes=axes)
