"""Choosing the cheapest way to compute a series of frames."""

from collections.abc import Sequence

import numpy as np

from opkit.arrays import Array
from opkit.linops.cartesian import Cartesian
from opkit.linops.gridded import cheapest_gridded
from opkit.linops.signal import Route, Signal
from opkit.linops.toeplitz import Toeplitz, toeplitz_cost


def can_share_a_route(signals: Sequence[Signal]) -> bool:
    def essence(signal: Signal) -> object:
        return signal.maps, signal.segmentation, signal.tol, signal.oshape, signal.coord is None

    return len(set(map(essence, signals))) == 1


def cheapest_route(signals: Sequence[Signal], mixing: Array) -> Route:
    """For `signals` that can share one."""
    first, rank = signals[0], mixing.shape[1]
    mixing = mixing.astype(np.result_type(mixing, float))  # the routes sum its products
    if first.coord is None:
        return Cartesian(signals, mixing)
    best = cheapest_gridded(signals, mixing)
    return Toeplitz(signals, mixing) if toeplitz_cost(signals, rank) < best.cost else best
