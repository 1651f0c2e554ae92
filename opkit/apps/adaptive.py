"""A quadratic penalty that a first reconstruction tells where, and at which scale, to act."""

import numpy as np
import scipy.ndimage
import sigpy as sp

from opkit.apps.wavelet import UndecimatedHaar
from opkit.arrays import Array, Constant, namespace
from opkit.checks import Shape
from opkit.linops.algebra import Operator

NEIGHBOURHOOD = 5  # voxels a side
MAX_WEIGHT = 10  # times the data term's mean eigenvalue; more would only slow CG down


class AdaptivePenalty(Operator):
    """W^H (beta / v) W, where v is the local mean square of each Haar band of `guide`.

    If beta is the noise variance, this is a Wiener filter: it leaves what stands above the noise
    and removes what does not. Images that differ only in the first axis get their own weights.
    """

    def __init__(self, guide: Array, axes: Shape, beta: float, mean_eigenvalue: float) -> None:
        super().__init__(guide.shape, guide.shape)
        # One image at a time, so that only one is ever held as bands.
        self._batch = () if 0 in axes else guide.shape[:1]
        image, axes = guide.shape[len(self._batch) :], tuple(a - len(self._batch) for a in axes)
        self.W = UndecimatedHaar(image, axes)
        shares = self.W.shares().reshape(-1, *[1] * len(image)).astype(np.float32)
        least = max(beta / (MAX_WEIGHT * mean_eigenvalue), float(np.finfo(np.float32).tiny))
        self.weights = []
        for index in np.ndindex(self._batch):
            energy = sp.to_device(abs(self.W(guide[index])) ** 2) / shares
            local = scipy.ndimage.uniform_filter(energy, NEIGHBOURHOOD, axes=[1 + a for a in axes])
            self.weights.append(Constant(beta / np.maximum(local, least)))

    def _apply(self, x: Array) -> Array:
        result = namespace(x).empty_like(x)
        for index, weights in zip(np.ndindex(self._batch), self.weights, strict=True):
            result[index] = self.W.H(weights.like(x) * self.W(x[index]))
        return result

    def _apply_adjoint(self, y: Array) -> Array:
        return self._apply(y)
