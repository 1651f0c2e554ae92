"""The route of `Sense` on a Cartesian grid."""

import math

import numpy as np

from opkit.arrays import Array, Constant
from opkit.kernels.fft import fft_in_place
from opkit.linops.algebra import Composite
from opkit.linops.fourier import FFT
from opkit.linops.pointwise import CoilMaps, Mask


class CartesianSense(Composite):
    """Mask * FFT * CoilMaps."""

    def __init__(self, maps: Constant, mask: Constant) -> None:
        self.coil_maps = CoilMaps(maps.host)
        self.axes = tuple(range(1, len(maps.shape)))
        super().__init__(Mask(maps.shape, mask.host) * FFT(maps.shape, self.axes) * self.coil_maps)
        power = np.atleast_1d(mask.host).astype(np.float64) ** 2
        self.spectrum = Constant(np.fft.ifftshift(power) / math.prod(self.ishape))

    def _apply_normal(self, x: Array) -> Array:
        # Between the coil maps lies a circular convolution, so the centring shifts cancel.
        coil_images = self.coil_maps(x)
        fft_in_place(coil_images, self.axes)
        coil_images *= self.spectrum.like(x)
        fft_in_place(coil_images, self.axes, inverse=True)
        return self.coil_maps.H(coil_images)
