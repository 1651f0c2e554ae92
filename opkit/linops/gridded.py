"""The routes off the grid, for frames that share their coil maps and time segments."""

import functools
from collections.abc import Sequence

import numpy as np

from opkit.arrays import Array, Constant, namespace
from opkit.linops.gridding import Gridding, distinct
from opkit.linops.signal import Route, Signal, mix

MIXING_COST = 2.5  # of one complex product, in interpolation taps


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


class Trajectories:
    """The different ones among the frames', and the frames that have each."""

    def __init__(self, signals: Sequence[Signal]) -> None:
        coords, coord_of = distinct(_coords(signals), id)
        self.frames = [np.flatnonzero(coord_of == index) for index in range(len(coords))]
        self.joined = np.concatenate(coords, axis=1)  # end to end, in each shot


class ByRank(Route):
    """For frames that share their shot phases too: only the rank's images are transformed.

    A trajectory that several frames have is sampled once, and the normal never forms the frames.
    """

    def __init__(self, signals: Sequence[Signal], mixing: Array) -> None:
        super().__init__(signals, mixing)
        self.trajectories = Trajectories(signals)
        self._parts = [(frames, Constant(mixing[frames])) for frames in self.trajectories.frames]
        first, rank, joined = signals[0], mixing.shape[1], self.trajectories.joined
        phases = [first.shot_phase and first.shot_phase.host] * rank
        self.gridding = _gridding(first, [joined] * rank, phases)
        self.cost = self.gridding.cost + MIXING_COST * rank**2 * joined[..., 0].size

    @property
    def route(self) -> str:
        count = len(self.trajectories.frames)
        along = "one trajectory" if count == 1 else f"{count} trajectories"
        return f"the rank's images along {along}, on {self.gridding}"

    def _apply(self, x: Array) -> Array:
        samples = self.gridding.forward(x).reshape(self._by_trajectory)
        y = namespace(x).empty(self.oshape, x.dtype)
        for index, (frames, rows) in enumerate(self._parts):
            y[frames] = mix(rows.like(x), samples[..., index, :])
        return y

    def _apply_adjoint(self, y: Array) -> Array:
        samples = namespace(y).empty(self._by_trajectory, y.dtype)
        for index, (frames, rows) in enumerate(self._parts):
            samples[..., index, :] = mix(rows.like(y).conj().T, y[frames])
        return self.gridding.adjoint(samples)

    def _apply_normal(self, x: Array) -> Array:
        return self.gridding.normal(x, self._grams)

    @functools.cached_property
    def _grams(self) -> Constant:
        shots_in_group = 1 if self.gridding.per_shot else self.oshape[2]
        grams = np.stack([rows.host.conj().T @ rows.host for _, rows in self._parts])
        return Constant(np.tile(grams, (shots_in_group, 1, 1)))

    @property
    def _by_trajectory(self) -> tuple[int, ...]:
        _, coils, shots, samples = self.oshape
        return self.ishape[0], coils, shots, len(self.trajectories.frames), samples


def cheapest_gridded(signals: Sequence[Signal], mixing: Array) -> Route:
    routes: list[Route] = [ByFrame(signals, mixing)]
    same_phase = all(signal.shot_phase is signals[0].shot_phase for signal in signals)
    if same_phase and mixing.shape[1] < len(signals):
        routes.append(ByRank(signals, mixing))
    return min(routes, key=lambda route: route.cost)


def _coords(signals: Sequence[Signal]) -> list[Array]:
    return [signal.coord.host for signal in signals if signal.coord]


def _gridding(signal: Signal, coords: list[Array], phases: list[Array]) -> Gridding:
    coils, *image = signal.maps.shape
    given = phases if any(phase is not None for phase in phases) else None
    terms = signal.maps.host, coords, given, signal.segmentation, signal.tol
    return Gridding(tuple(image), coils, *terms).cheapest()
