"""The routes off the grid, for frames that share their coil maps and time segments."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from opkit.arrays import Array, Constant, namespace
from opkit.kernels.convolution import Convolution, Convolver, convolution_cost
from opkit.kernels.devices import PerDevice, convolver
from opkit.kernels.fft import fft_in_place
from opkit.kernels.prime_factor import good_length
from opkit.linops.fourier import NUFFT
from opkit.linops.gridding import Gridding, distinct
from opkit.linops.signal import Route, Signal, mix

MIXING_COST = 2.5  # of one complex product, in interpolation taps
TOEPLITZ_TOL = 2e-6


class ByFrame(Route):
    """Each frame's image is formed and transformed."""

    def __init__(self, signals: Sequence[Signal], mixing: Array) -> None:
        super().__init__(signals, mixing)
        phases = [signal.shot_phase and signal.shot_phase.host for signal in signals]
        self.gridding = _gridding(signals[0], _coords(signals), phases)
        self.cost = self.gridding.cost

    @property
    def route(self) -> str:
        return f"each frame on {self.gridding}"

    def _apply(self, x: Array) -> Array:
        return self.gridding.forward(mix(self.mixing.like(x), x))

    def _apply_adjoint(self, y: Array) -> Array:
        return mix(self.mixing.like(y).conj().T, self.gridding.adjoint(y))

    def _apply_normal(self, x: Array) -> Array:
        mixing = self.mixing.like(x)
        return mix(mixing.conj().T, self.gridding.normal(mix(mixing, x)))


class ByRank(Route):
    """For frames that share their shot phases too: only the rank's images are transformed.

    A trajectory that several frames have is sampled once, and the normal never forms the frames.
    """

    def __init__(self, signals: Sequence[Signal], mixing: Array) -> None:
        super().__init__(signals, mixing)
        first, rank = signals[0], mixing.shape[1]
        coords, coord_of = distinct(_coords(signals), id)
        self.frames = [np.flatnonzero(coord_of == index) for index in range(len(coords))]
        self.rows = [Constant(mixing[frames]) for frames in self.frames]
        joined = np.concatenate(coords, axis=1)
        phases = [first.shot_phase and first.shot_phase.host] * rank
        self.gridding = _gridding(first, [joined] * rank, phases)
        self.grams = np.stack([rows.host.conj().T @ rows.host for rows in self.rows])
        self._grams = Constant(
            np.tile(self.grams, (1 if self.gridding.per_shot else len(joined), 1, 1))
        )
        self.cost = self.gridding.cost + MIXING_COST * rank**2 * joined[..., 0].size

    @property
    def route(self) -> str:
        return f"the rank's images along {len(self.frames)} trajectories, on {self.gridding}"

    def _apply(self, x: Array) -> Array:
        samples = self.gridding.forward(x).reshape(self._by_trajectory)
        y = namespace(x).empty(self.oshape, x.dtype)
        for index, (frames, rows) in enumerate(zip(self.frames, self.rows, strict=True)):
            y[frames] = mix(rows.like(x), samples[..., index, :])
        return y

    def _apply_adjoint(self, y: Array) -> Array:
        samples = namespace(y).empty(self._by_trajectory, y.dtype)
        for index, (frames, rows) in enumerate(zip(self.frames, self.rows, strict=True)):
            samples[..., index, :] = mix(rows.like(y).conj().T, y[frames])
        return self.gridding.adjoint(samples)

    def _apply_normal(self, x: Array) -> Array:
        return self.gridding.normal(x, self._grams)

    @property
    def _by_trajectory(self) -> tuple[int, ...]:
        _, coils, shots, samples = self.oshape
        return self.ishape[0], coils, shots, len(self.frames), samples


class Toeplitz(ByRank):
    """Without field or shot phases, the normal operator is a convolution on a doubled grid.

    CG diverges on a normal that is indefinite, or whose range misses A^H y. So the kernel and the
    adjoint are both made as exact as single precision; double precision keeps to gridding.
    """

    def __init__(self, signals: Sequence[Signal], mixing: Array) -> None:
        first, *others = signals
        super().__init__([first._replace(tol=min(first.tol, TOEPLITZ_TOL)), *others], mixing)
        self.maps, self.grid = first.maps, toeplitz_grid(self.ishape[1:])

    @property
    def route(self) -> str:
        return f"a Toeplitz normal operator on a {' x '.join(map(str, self.grid))} grid"

    def _apply_normal(self, x: Array) -> Array:
        if x.dtype == np.complex128:
            return super()._apply_normal(x)
        return self._convolvers.like(x)(x)

    @functools.cached_property
    def _convolvers(self) -> PerDevice[Convolution, Convolver]:
        (rank, *image), coord = self.ishape, self.gridding.coords[0]
        rows, columns = np.triu_indices(rank)
        weights = self.grams[:, rows, columns].T.astype(complex).repeat(self.oshape[-1], axis=1)
        F = NUFFT((len(rows), *self.grid), coord * np.divide(self.grid, image), TOEPLITZ_TOL / 4)
        axes = tuple(range(1, 1 + len(image)))
        spread = np.fft.ifftshift(F.H(np.broadcast_to(weights[:, None], F.oshape)), axes)
        fft_in_place(spread, axes)
        spread = np.moveaxis(spread, 0, -1) / (math.prod(image) * math.sqrt(math.prod(self.grid)))
        response = np.zeros((*self.grid, rank, rank), np.complex64)
        response[..., rows, columns] = np.where(rows == columns, spread / 2, spread)
        response += response.conj().swapaxes(-1, -2)
        return PerDevice(
            convolver, Convolution(self.maps, tuple(range(len(image))), Constant(response))
        )


def toeplitz_grid(image: Sequence[int]) -> tuple[int, ...]:
    return tuple(good_length(2 * size - 1) for size in image)


def toeplitz_cost(image: Sequence[int], rank: int) -> float:
    return 2 * rank * convolution_cost(tuple(image), toeplitz_grid(image), rank)


def _coords(signals: Sequence[Signal]) -> list[Array]:
    return [signal.coord.host for signal in signals if signal.coord]


def _gridding(signal: Signal, coords: list[Array], phases: list[Array]) -> Gridding:
    coils, *image = signal.maps.shape
    given = phases if any(phase is not None for phase in phases) else None
    terms = signal.maps.host, coords, given, signal.segmentation, signal.tol
    return Gridding(tuple(image), coils, *terms).cheapest()
