"""An inverse of the roughness penalty, for weights too far apart for plain CG."""

import numpy as np
import scipy.fft

from opkit.arrays import Array, Constant, on_cpu
from opkit.linops.algebra import Operator
from opkit.linops.roughness import Roughness


class Equaliser(Operator):
    """(gain + min(beta) C^H C) / (gain + beta C^H C), which the cosine transform diagonalises.

    As a preconditioner it makes every image converge like the least penalised one.
    """

    def __init__(self, C: Roughness, beta: Array, gain: float) -> None:
        super().__init__(C.ishape, C.ishape)
        self.axes = C.axes
        waves = np.indices(C.ishape, sparse=True)
        spectrum = sum(2 - 2 * np.cos(np.pi * waves[axis] / C.ishape[axis]) for axis in C.axes)
        self.response = Constant((gain + beta.min() * spectrum) / (gain + beta * spectrum))

    def _apply(self, x: Array) -> Array:
        if on_cpu(x):
            fft = scipy.fft
        else:
            from cupyx.scipy import fft  # type: ignore[no-redef]
        return fft.idctn(self.response.like(x) * fft.dctn(x, axes=self.axes), axes=self.axes)
