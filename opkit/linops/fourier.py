"""The fast Fourier transforms, on and off the grid."""

import math
from collections.abc import Sequence

from opkit.arrays import Array, namespace
from opkit.checks import as_axes, as_shape, check_tol
from opkit.kernels.fft import fft_in_place
from opkit.kernels.plan import check_size
from opkit.linops.algebra import Operator
from opkit.linops.gridding import Gridding
from opkit.linops.sampling import Sampling, error_share


class FFT(Operator):
    """The centred, unitary FFT over `axes` (default: all). Index N // 2 is the origin.

    >>> import numpy as np
    >>> FFT((4,))(np.ones(4)).real
    array([0., 0., 2., 0.])
    """

    thread_safe = True

    def __init__(self, shape: Sequence[int], axes: Sequence[int] | None = None) -> None:
        shape = as_shape("shape", shape)
        super().__init__(shape, shape)
        self.axes = as_axes(axes, len(shape))

    def _apply(self, x: Array, inverse: bool = False) -> Array:
        xp = namespace(x)
        result = xp.fft.ifftshift(x, self.axes)
        fft_in_place(result, self.axes, inverse=inverse)
        result *= 1 / math.sqrt(math.prod(x.shape[axis] for axis in self.axes))
        return xp.fft.fftshift(result, self.axes)

    def _apply_adjoint(self, y: Array) -> Array:
        return self._apply(y, inverse=True)

    def _apply_normal(self, x: Array) -> Array:
        return x.copy()


class NUFFT(Operator):
    """y[m] = 1/sqrt(n) sum_j x[j] exp(-2 pi i coord[m] . p_j), to within `tol`.

    Args:
        ishape: (*batch, *image).
        coord: (*samples, ndim) in cycles/FOV. The output is (*batch, *samples).
        tol: The relative error allowed.
        per_shot: Give each shot its own image: `ishape` is then (*batch, shot, *image) and
            `coord` is (shot, sample, ndim).

    >>> import numpy as np
    >>> NUFFT((2, 2), [[0.0, 0.0], [0.5, 0.0]])(np.ones((2, 2)))[1].round(2)
    np.complex128(1+1j)
    """

    thread_safe = True

    def __init__(
        self, ishape: Sequence[int], coord: Array, tol: float = 1e-3, *, per_shot: bool = False
    ) -> None:
        check_tol(tol)
        self.sampling = Sampling(ishape, coord, per_shot)
        super().__init__(self.sampling.oshape, self.sampling.ishape)
        image, batch = self.sampling.image, self.sampling.batch
        check_size(image)
        coords, share = [self.sampling.grouped], error_share(tol, image)
        self.gridding = Gridding(image, batch, None, coords, None, None, share, per_shot=True)

    @property
    def route(self) -> str:
        """How it is computed."""
        return str(self.gridding)

    def _apply(self, x: Array) -> Array:
        images = x.reshape(self.sampling.batch, -1, *self.sampling.image)
        return self.gridding.forward(images).reshape(self.oshape)

    def _apply_adjoint(self, y: Array) -> Array:
        return self.gridding.adjoint(y).reshape(self.ishape)
