"""The route whose normal operator is a convolution on a doubled grid."""

import functools
import itertools
import math
from collections.abc import Sequence

import numpy as np
from sigpy.linop import Linop

from opkit.arrays import Array, Constant
from opkit.kernels.convolution import MAX_RESPONSE_VALUES, Convolution, convolution_cost
from opkit.kernels.devices import PerDevice, convolver
from opkit.kernels.fft import LibraryNufft, fft_in_place
from opkit.kernels.prime_factor import good_length
from opkit.linops.algebra import Operator
from opkit.linops.gridded import Trajectories, cheapest_gridded
from opkit.linops.signal import Route, Signal, mix

TOEPLITZ_TOL, KERNEL_TOL = 2e-6, 1e-7

# How much cheaper an iteration must be to repay, in 30, the more exact adjoint and the kernel.
PLANE_GAIN, VOLUME_GAIN, KERNEL_GAIN = 1.1, 1.9, 0.35


def toeplitz_cost(signals: Sequence[Signal], rank: int) -> float:
    """To compare with a gridded route's. It is infinite where there is no such form."""
    coils, image = signals[0].maps.shape[0], signals[0].maps.shape[1:]
    grid = _doubled(image)
    plain = signals[0].segmentation is None and all(each.shot_phase is None for each in signals)
    if not plain or (rank**2 + 2 ** len(image)) * math.prod(grid) > MAX_RESPONSE_VALUES:
        return math.inf
    gain = (VOLUME_GAIN if len(image) == 3 else PLANE_GAIN) + KERNEL_GAIN * rank / max(coils, 4)
    return gain * 2 * rank * convolution_cost(image, grid, rank)


class Toeplitz(Route):
    """For frames without field or shot phases.

    CG diverges on a normal that is indefinite, or whose range misses A^H y. So the kernel and the
    adjoint are both made as exact as single precision; double precision keeps to gridding.
    """

    def __init__(self, signals: Sequence[Signal], mixing: Array) -> None:
        super().__init__(signals, mixing)
        self.signals = [signal._replace(tol=min(signal.tol, TOEPLITZ_TOL)) for signal in signals]
        self.gridded = cheapest_gridded(self.signals, mixing)
        self.grid = _doubled(self.ishape[1:])

    @property
    def route(self) -> str:
        return f"a Toeplitz normal operator on a {' x '.join(map(str, self.grid))} grid"

    def _apply(self, x: Array) -> Array:
        return self.gridded(x)

    def _apply_adjoint(self, y: Array) -> Array:
        return self.gridded.H(y)

    def _apply_normal(self, x: Array) -> Array:
        return self.gridded.N(x) if x.dtype == np.complex128 else self._unweighted(x)

    @functools.cached_property
    def _unweighted(self) -> Linop:
        return self._weighted_normal(np.ones(1))

    def _weighted_normal(self, weights: Array) -> Linop | None:
        weights = np.array(weights, copy=None, ndmin=len(self.oshape))
        if (weights != weights[:, :1]).any():  # each coil would need a kernel of its own
            return None
        response = Constant(self._response(weights[:, 0]))
        axes = tuple(range(len(self.grid)))
        return _Convolving(self.ishape, Convolution(self.signals[0].maps, axes, response))

    def _response(self, weights: Array) -> Array:
        """(*grid, rank, rank): the spectrum of each pair's point spread, in double precision.

        `weights` broadcasts to (frame, shot, sample).
        """
        (rank, *image), (frames, _, shots, samples) = self.ishape, self.oshape
        mixing, trajectories = self.mixing.host, Trajectories(self.signals)
        weights = np.broadcast_to(weights, (frames, *weights.shape[1:]))
        coord = (trajectories.joined * np.divide(self.grid, image)).reshape(-1, len(image))
        doubled = LibraryNufft(self.grid, coord, KERNEL_TOL, np.dtype(float))
        values = np.empty((shots, len(trajectories.frames), samples), complex)
        response = np.empty((*self.grid, rank, rank), np.complex64)
        for a, b in itertools.combinations_with_replacement(range(rank), 2):
            products = mixing[:, a].conj() * mixing[:, b] / math.prod((*image, *self.grid))
            for index, members in enumerate(trajectories.frames):
                values[:, index] = mix(products[None, members], weights[members])[0]
            spread = np.fft.ifftshift(doubled.adjoint(values.ravel()).reshape(self.grid))
            fft_in_place(spread, tuple(range(len(image))))
            response[..., a, b] = spread.real if a == b else spread
            response[..., b, a] = response[..., a, b].conj()
        return response


class _Convolving(Operator):
    def __init__(self, shape: Sequence[int], convolution: Convolution) -> None:
        super().__init__(shape, shape)
        self.convolvers = PerDevice(convolver, convolution)

    def _apply(self, x: Array) -> Array:
        return self.convolvers.like(x)(x)


def _doubled(image: Sequence[int]) -> tuple[int, ...]:
    return tuple(good_length(2 * size - 1) for size in image)
