"""The route on a Cartesian grid. Only the rank's images are transformed."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from opkit import threads
from opkit.arrays import Array, Constant, namespace, on_cpu
from opkit.kernels.convolution import MAX_RESPONSE_VALUES, Convolution, Convolver
from opkit.kernels.devices import PerDevice, convolver
from opkit.linops.fourier import FFT
from opkit.linops.signal import Route, Signal, mix


class Cartesian(Route):
    def __init__(self, signals: Sequence[Signal], mixing: Array) -> None:
        super().__init__(signals, mixing)
        self.maps, ndim = signals[0].maps, len(self.ishape) - 1
        masks = [_narrowed(signal.mask.host, ndim) for signal in signals if signal.mask]
        self.masks = Constant(np.stack(np.broadcast_arrays(*masks)))
        self.fft = FFT(self.ishape, range(1, 1 + ndim))
        # Along an axis on which no mask varies, the transform and its inverse cancel.
        self.axes = tuple(a for a, n in enumerate(self.masks.shape[1:]) if n > 1) or (ndim - 1,)
        self.grid = [self.ishape[1 + axis] for axis in self.axes]
        rank = self.ishape[0]  # the response is built in double precision, and shifted in a copy
        self.convolves = rank == 1 or rank**2 * math.prod(self.grid) <= MAX_RESPONSE_VALUES // 4

    @property
    def route(self) -> str:
        if not self.convolves:
            return "Cartesian, with a normal operator that forms the frames"
        return f"Cartesian, with a normal operator that transforms axes {list(self.axes)}"

    def _apply(self, x: Array) -> Array:
        y = namespace(x).empty(self.oshape, x.dtype)
        maps, masks, mixing = (term.like(x) for term in (self.maps, self.masks, self.mixing))

        def one(coil: int) -> None:
            namespace(x).multiply(masks, mix(mixing, self.fft(maps[coil] * x)), out=y[:, coil])

        threads.run(one, range(len(maps)), threaded=on_cpu(x))
        return y

    def _apply_adjoint(self, y: Array) -> Array:
        maps, masks, mixing = (term.like(y) for term in (self.maps, self.masks, self.mixing))

        def some(coils: range) -> Array:
            spectra = (mix(mixing.conj().T, masks * y[:, coil]) for coil in coils)
            return sum(maps[c].conj() * self.fft.H(k) for c, k in zip(coils, spectra, strict=True))

        return sum(threads.run(some, threads.chunks(len(maps)), threaded=on_cpu(y)))

    def _apply_normal(self, x: Array) -> Array:
        return self._convolvers.like(x)(x) if self.convolves else super()._apply_normal(x)

    @functools.cached_property
    def _convolvers(self) -> PerDevice[Convolution, Convolver]:
        # Between the coil maps lies a circular convolution, so the centring shifts cancel.
        grid, mixing = self.grid, self.mixing.host
        power = self.masks.host.reshape(len(mixing), -1).astype(float) ** 2 / math.prod(grid)
        pairs = mixing.conj()[:, :, None] * mixing[:, None]
        response = np.broadcast_to(mix(power.T, pairs), (math.prod(grid), *pairs.shape[1:]))
        response = np.fft.ifftshift(response.reshape(*grid, *pairs.shape[1:]), range(len(grid)))
        return PerDevice(convolver, Convolution(self.maps, self.axes, Constant(response)))


def _narrowed(mask: Array, ndim: int) -> Array:
    """With `ndim` axes, and length 1 on those along which it is constant."""
    mask = mask.reshape((1,) * (ndim - mask.ndim) + mask.shape)
    for axis in range(ndim):
        first = mask.take([0], axis)
        mask = first if (mask == first).all() else mask
    return mask
