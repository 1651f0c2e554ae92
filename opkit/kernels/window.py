"""The gridding window of one image axis, with the error that it leaves."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev, legendre
from scipy.special import i0

from opkit.arrays import Array, cis

PROBES = 12  # voxels at which a window's error is taken; it is largest near the edge


@dataclass(frozen=True, eq=False)
class Window:
    """How `size` voxels are sampled through a grid of `grid` points, `width` at a time.

    It is the window of Beatty, Nishimura and Pauly (IEEE TMI 24:799, 2005). A width of 1 is the
    exact window for an axis that is sampled at integers only.
    """

    size: int
    grid: int
    width: int

    @property
    def error(self) -> float:
        """Relative, at the worst voxel."""
        return self._quality[0]

    @property
    def gain(self) -> float:
        """How much deapodization amplifies rounding error."""
        return self._quality[1]

    @property
    def cells(self) -> Array:
        """Where each voxel lies on the grid. The centre voxel is at 0."""
        return (np.arange(self.size) - self.size // 2) % self.grid

    @functools.cached_property
    def deapodization(self) -> Array:
        if self.width == 1:
            return np.ones(self.size)
        mean = self._response(np.arange(self.size // 2 + 1))[1]
        return 1 / mean[np.abs(np.arange(self.size) - self.size // 2)]

    def taps(self, k: Array, dtype: np.dtype) -> tuple[Array, Array]:
        """For `k` in cycles/FOV: the first grid point (sample,) and the weights (sample, width)."""
        edge = k.astype(np.float64) * (self.grid / self.size) - self.width / 2
        first = np.ceil(edge)
        position = (2 * (first - edge) - 1).astype(dtype)
        weights = chebyshev.chebvander(position, len(self._series) - 1) @ self._series.astype(dtype)
        return first.astype(np.int64) % self.grid, weights

    @functools.cached_property
    def _series(self) -> Array:
        """(degree + 1, width): each tap's weight, as a Chebyshev series."""
        if self.width == 1:
            return np.ones((1, 1))
        nodes = _quadrature(self.width)[0]
        return np.linalg.solve(chebyshev.chebvander(nodes, len(nodes) - 1), self._weights)

    @functools.cached_property
    def _weights(self) -> Array:
        beta = np.pi * np.sqrt((self.width * (1 - self.size / self.grid / 2)) ** 2 - 0.8)
        distance = _quadrature(self.width)[2]
        return i0(beta * np.sqrt(1 - (2 * distance / self.width) ** 2)) / i0(beta)

    @functools.cached_property
    def _quality(self) -> tuple[float, float]:
        if self.width == 1:
            return 0.0, 1.0
        voxels = np.round(self.size // 2 * (1 - np.linspace(0, 1, PROBES) ** 2))
        response, mean = self._response(voxels)
        variance = _quadrature(self.width)[1] @ np.abs(response / mean - 1) ** 2
        return float(np.sqrt(variance.max())), float(mean.max() / mean.min())

    def _response(self, voxels: Array) -> tuple[Array, Array]:
        """What a sample sees of each voxel at each position between grid points, and its mean.

        The mean can be divided out. The rest is aliasing.
        """
        _, quadrature, distance = _quadrature(self.width)
        angles = -2 * np.pi / self.grid * voxels
        by_tap = cis(np.arange(self.width)[:, None] * angles)
        response = self._weights @ by_tap * cis(distance[:, :1] * angles)
        return response, quadrature @ response.real


window = functools.lru_cache(maxsize=4096)(Window)


@functools.cache
def _quadrature(width: int) -> tuple[Array, Array, Array]:
    """Nodes between two grid points, their weights, and each tap's distance from each."""
    nodes, weights = legendre.leggauss(width + 6)
    return nodes, weights / 2, (nodes[:, None] + 1) / 2 + np.arange(width) - width / 2
