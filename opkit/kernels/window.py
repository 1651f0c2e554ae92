"""The gridding window of one image axis, with the error that it leaves."""

import functools
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import chebyshev, legendre
from scipy.special import i0

from opkit.arrays import Array, cis


@dataclass(frozen=True, eq=False)
class Window:
    """How `size` voxels are sampled through a grid of `grid` points, `width` at a time."""

    size: int
    grid: int
    width: int
    polynomial: Array  # (degree + 1, width): each tap's weight, as a Chebyshev series
    deapodization: Array  # (size,)
    error: float  # relative, at the worst voxel

    @property
    def gain(self) -> float:
        """How much deapodization amplifies rounding error."""
        return float(self.deapodization.max() / self.deapodization.min())

    @property
    def cells(self) -> Array:
        """Where each voxel lies on the grid. The centre voxel is at 0."""
        return (np.arange(self.size) - self.size // 2) % self.grid

    def taps(self, k: Array) -> tuple[Array, Array]:
        """For `k` in cycles/FOV: the first grid point (sample,) and the weights (sample, width)."""
        edge = k.astype(np.float64) * (self.grid / self.size) - self.width / 2
        first = np.ceil(edge)
        terms = chebyshev.chebvander(2 * (first - edge) - 1, len(self.polynomial) - 1)
        return first.astype(np.int64) % self.grid, terms @ self.polynomial


def on_grid(size: int) -> Window:
    """The exact window for an axis that is sampled at integers only."""
    return Window(size, size, 1, np.ones((1, 1)), np.ones(size), 0.0)


@functools.lru_cache(maxsize=1024)
def kaiser_bessel(size: int, grid: int, width: int) -> Window:
    """The window of Beatty, Nishimura and Pauly (IEEE TMI 24:799, 2005)."""
    beta = np.pi * np.sqrt((width * (1 - size / grid / 2)) ** 2 - 0.8)
    nodes, quadrature = legendre.leggauss(width + 6)
    distance = (nodes[:, None] + 1) / 2 + np.arange(width) - width / 2
    weights = i0(beta * np.sqrt(1 - (2 * distance / width) ** 2)) / i0(beta)

    # What a sample sees of each voxel, at each position between grid points. Its mean can be
    # divided out; the rest is aliasing.
    voxels = (np.arange(size) - size // 2) / grid
    response = np.einsum("nt,ntv->nv", weights, cis(-2 * np.pi * distance[..., None] * voxels))
    mean = np.average(response.real, axis=0, weights=quadrature)
    variance = np.average(np.abs(response / mean - 1) ** 2, axis=0, weights=quadrature)
    polynomial = chebyshev.chebfit(nodes, weights, len(nodes) - 1)
    return Window(size, grid, width, polynomial, 1 / mean, float(np.sqrt(variance.max())))
