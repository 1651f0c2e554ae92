"""The non-uniform transform of one trajectory, for several coils at a time."""

from abc import ABC, abstractmethod

import numpy as np

from opkit.arrays import Array, namespace
from opkit.kernels.plan import Plan


class Gridder(ABC):
    """samples[m, c] = sum_l temporal[l, m] * NUFFT(image * spatial[l] * maps[:, c])[m]

    Images are flat here: `image` is (voxel,), `spatial` (segment, voxel), `maps` (voxel, lane).
    A grid is (point, lane), with its points in any order; subclasses supply the steps on it.
    """

    cells: Array  # (voxel,): the grid point of each voxel

    def __init__(self, plan: Plan, samples: int, like: Array) -> None:
        self.samples = samples
        self.deapodization = plan.deapodization.like(like).ravel()

    def forward(self, image: Array, maps: Array, spatial: Array, temporal: Array) -> Array:
        grid = self._new_grid(maps)
        samples = namespace(maps).zeros((self.samples, maps.shape[1]), maps.dtype)
        image = image * self.deapodization
        for voxel_weights, sample_weights in zip(spatial, temporal, strict=True):
            _clear(grid)
            self._embed(grid, image, voxel_weights, maps)
            self._transform(grid, inverse=False)
            self._interpolate(grid, sample_weights, samples)
        return samples

    def adjoint(self, samples: Array, maps: Array, spatial: Array, temporal: Array) -> Array:
        grid = self._new_grid(maps)
        image = namespace(maps).zeros(len(maps), maps.dtype)
        for voxel_weights, sample_weights in zip(spatial, temporal, strict=True):
            self._backproject(grid, sample_weights, samples)
            self._extract(grid, image, voxel_weights, maps)
        return image * self.deapodization

    def forward_each(self, images: Array) -> Array:
        """The plain NUFFT of every lane: (voxel, lane) -> (sample, lane)."""
        xp = namespace(images)
        ones = xp.ones(len(images), images.dtype)
        return self.forward(ones, images, ones[None], xp.ones((1, self.samples), images.dtype))

    def adjoint_each(self, samples: Array) -> Array:
        grid = self._new_grid(samples)
        self._backproject(grid, namespace(samples).ones(self.samples, samples.dtype), samples)
        return grid[self.cells] * self.deapodization[:, None]

    def _backproject(self, grid: Array, temporal: Array, samples: Array) -> None:
        _clear(grid)
        self._spread(grid, temporal, samples)
        self._transform(grid, inverse=True)

    @abstractmethod
    def _new_grid(self, like: Array) -> Array: ...

    @abstractmethod
    def _embed(self, grid: Array, image: Array, spatial: Array, maps: Array) -> None: ...

    @abstractmethod
    def _extract(self, grid: Array, image: Array, spatial: Array, maps: Array) -> None: ...

    @abstractmethod
    def _transform(self, grid: Array, *, inverse: bool) -> None: ...

    @abstractmethod
    def _interpolate(self, grid: Array, temporal: Array, samples: Array) -> None: ...

    @abstractmethod
    def _spread(self, grid: Array, temporal: Array, samples: Array) -> None: ...


def _clear(grid: Array) -> None:
    grid.view(np.uint8).fill(0)  # as bytes, NumPy uses memset
