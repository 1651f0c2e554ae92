"""Choosing the cheapest way to compute a series of frames."""

import math
from collections.abc import Sequence

from opkit.arrays import Array
from opkit.linops.cartesian import Cartesian
from opkit.linops.gridded import ByFrame, ByRank, Toeplitz, toeplitz_cost, toeplitz_grid
from opkit.linops.signal import Route, Signal

TOEPLITZ_GAIN = 2  # that pays for building its kernel, and for its more exact adjoint
MAX_TOEPLITZ_VALUES = 2**26


def can_share_a_route(signals: Sequence[Signal]) -> bool:
    def essence(signal: Signal) -> object:
        return signal.maps, signal.segmentation, signal.tol, signal.oshape, signal.coord is None

    return len(set(map(essence, signals))) == 1


def cheapest_route(signals: Sequence[Signal], mixing: Array) -> Route:
    """For `signals` that can share one."""
    first, rank = signals[0], mixing.shape[1]
    if first.coord is None:
        return Cartesian(signals, mixing)
    routes: list[Route] = [ByFrame(signals, mixing)]
    same_phase = all(signal.shot_phase is first.shot_phase for signal in signals)
    if same_phase and rank < len(signals):
        routes.append(ByRank(signals, mixing))
    best, image = min(routes, key=lambda route: route.cost), first.maps.shape[1:]
    plain = same_phase and first.shot_phase is None and first.segmentation is None
    fits = (rank**2 + 2 ** len(image)) * math.prod(toeplitz_grid(image)) <= MAX_TOEPLITZ_VALUES
    if plain and fits and TOEPLITZ_GAIN * toeplitz_cost(image, rank) < best.cost:
        return Toeplitz(signals, mixing)
    return best
