"""Gridding for one channel on the CPU, where there are no coils to vectorise across."""

import math

import numpy as np

from opkit.arrays import Array
from opkit.kernels.encoding import Encoder, Encoding
from opkit.kernels.fft import LibraryNufft

# The library bounds the mean error, and we the worst voxel's.
WORST_OVER_MEAN = 2
MIN_SAMPLES = 2000  # in a group; with fewer, the library's overhead outweighs its speed
MIN_TOL = 2e-4  # in single precision it takes single-precision coordinates


def suits_one_channel(encoding: Encoding) -> bool:
    _, channels, _, samples = encoding.oshape
    gridded = all(window.width > 1 for window in encoding.plan.windows)
    precise = encoding.tol < MIN_TOL * max(1, max(encoding.plan.shape) / 512)
    return channels == encoding.depth == 1 and samples >= MIN_SAMPLES and gridded and not precise


class SingleEncoder(Encoder):
    def __init__(self, encoding: Encoding, like: Array) -> None:
        super().__init__(encoding)
        shape, tol = encoding.plan.shape, encoding.tol / WORST_OVER_MEAN
        self.nuffts = [LibraryNufft(shape, arm, tol, like.real.dtype) for arm in encoding.arms]
        self.weights = encoding.weights(like.dtype, np.full(shape, 1 / math.sqrt(encoding.voxels)))
        if encoding.maps is not None:
            self.weights *= encoding.maps
        self.segments = list(
            zip(encoding.spatial.like(like), encoding.temporal.like(like), strict=True)
        )
        # One segment of ones need not be multiplied by.
        if len(self.segments) == 1 and all((factor == 1).all() for factor in self.segments[0]):
            self.segments = []

    def forward(self, images: Array) -> Array:
        y = np.empty(self.encoding.oshape, images.dtype)
        for (i, s), arm in np.ndenumerate(self.encoding.arm_of):
            source = images[0, s] if self.encoding.maps is None else images[i]
            image, nufft = source * self.weights[self.encoding.phase_of[i, s]], self.nuffts[arm]
            if self.segments:
                y[i, 0, s] = sum(t[s % len(t)] * nufft.forward(w * image) for w, t in self.segments)
            else:
                nufft.forward(image, y[i, 0, s])
        return y

    def adjoint(self, y: Array) -> Array:
        count, _, groups, _ = y.shape
        separate = self.encoding.maps is None
        images = np.zeros((count, groups if separate else 1, self.encoding.voxels), y.dtype)
        for (i, s), arm in np.ndenumerate(self.encoding.arm_of):
            samples, nufft = y[i, 0, s], self.nuffts[arm]
            parts = (
                w.conj() * nufft.adjoint(t[s % len(t)].conj() * samples) for w, t in self.segments
            )
            image = sum(parts) if self.segments else nufft.adjoint(samples)
            images[i, s * separate] += image * self.weights[self.encoding.phase_of[i, s]].conj()
        return images if separate else images[:, 0]
