"""The principal components of the small patches of fully sampled k-space."""

import math

import numpy as np
import scipy.linalg
from numpy.lib.stride_tricks import sliding_window_view

from opkit.arrays import Array
from opkit.checks import Shape

MAX_ORDER = 2048  # of the matrix to decompose, whose cost is cubic


class PatchSpace:
    """For `block` (coil, *region), and patches of at most `kernel` samples a side.

    Attributes:
        taps: The shape of a patch.
        noise_variance: Of one sample of `block`, roughly.
        noise_floor: Components with less than this fraction of the first's energy are noise.
    """

    def __init__(self, block: Array, kernel: int) -> None:
        self.taps = _patch_shape(block.shape, kernel)
        self._shape = (*self.taps, len(block))
        windows = sliding_window_view(np.moveaxis(block, 0, -1), self._shape)
        self._patches = windows.reshape(-1, math.prod(self._shape)).T
        short, long = sorted(self._patches.shape)
        self._wide = len(self._patches) == short
        herk = scipy.linalg.get_blas_funcs("herk", [block])
        gram = herk(1, self._patches, trans=0 if self._wide else 2, lower=True)
        self._energies, self._vectors = scipy.linalg.eigh(gram, driver="evd")

        # The object takes about one component for each tap. Most of the others are noise.
        others = max(1, short - math.prod(self.taps))
        median = max(0.0, float(np.median(self._energies[:others])))
        self.noise_variance = median / long
        self.noise_floor = median * _noise_edge(short / long) ** 2 / float(self._energies[-1])

    def kernels(self, threshold: float) -> Array:
        """(*taps, coil, kernel): the first component, and all with `threshold` of its energy."""
        kept = self._energies >= min(threshold, 1) * self._energies[-1]
        basis = self._vectors[:, kept]
        if not self._wide:
            basis = self._patches @ basis / np.sqrt(self._energies[kept])
        return basis.reshape(*self._shape, -1)


def _patch_shape(block: Shape, kernel: int) -> Shape:
    """Small enough that the patches outnumber their components, and are quick to decompose."""
    coils, *region = block
    for side in range(kernel, 1, -1):
        taps = tuple(min(side, size // 3 + 1) for size in region)
        patches = math.prod(size - n + 1 for size, n in zip(region, taps, strict=True))
        if side <= 3 or min(patches, coils * math.prod(taps)) <= MAX_ORDER:
            break
    return taps


def _noise_edge(aspect: float) -> float:
    """Times the median singular value (Gavish and Donoho, IEEE Trans Inf Theory 60:5040, 2014)."""
    return 0.56 * aspect**3 - 0.95 * aspect**2 + 1.82 * aspect + 1.43
