"""Choosing the cheapest way to compute a series of frames."""

import math
from collections.abc import Sequence

import numpy as np

from opkit.arrays import Array
from opkit.kernels.convolution import MAX_RESPONSE_VALUES
from opkit.linops.cartesian import Cartesian
from opkit.linops.gridded import Toeplitz, cheapest_gridded, toeplitz_cost, toeplitz_grid
from opkit.linops.signal import Route, Signal

TOEPLITZ_GAIN = 2  # that pays for building its kernel, and for its more exact adjoint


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
    best, image = cheapest_gridded(signals, mixing), first.maps.shape[1:]
    plain = first.segmentation is None and all(signal.shot_phase is None for signal in signals)
    fits = (rank**2 + 2 ** len(image)) * math.prod(toeplitz_grid(image)) <= MAX_RESPONSE_VALUES
    if plain and fits and TOEPLITZ_GAIN * toeplitz_cost(image, rank) < best.cost:
        return Toeplitz(signals, mixing)
    return best
