"""The fast Fourier transforms, on and off the grid."""

import itertools
import math
from collections.abc import Callable, Sequence

from opkit import threads
from opkit.arrays import Array, namespace, on_cpu
from opkit.checks import as_axes, as_shape, check_tol
from opkit.kernels.fft import fft_in_place
from opkit.kernels.gridder import Gridder
from opkit.kernels.gridding import plan_trajectory
from opkit.linops.algebra import Operator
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
    >>> NUFFT((2, 2), [[0.0, 0.0], [0.5, 0.0]])(np.ones((2, 2))).round(2)
    array([2.+0.j, 1.+1.j])
    """

    thread_safe = True

    def __init__(
        self, ishape: Sequence[int], coord: Array, tol: float = 1e-3, *, per_shot: bool = False
    ) -> None:
        check_tol(tol)
        self.sampling = Sampling(ishape, coord, per_shot)
        super().__init__(self.sampling.oshape, self.sampling.ishape)
        self.gridding = plan_trajectory(
            self.sampling.image, self.sampling.grouped, error_share(tol, self.sampling.image)
        )

    def _apply(self, x: Array) -> Array:
        return self._each(Gridder.forward_each, x, self.oshape)

    def _apply_adjoint(self, y: Array) -> Array:
        return self._each(Gridder.adjoint_each, y, self.ishape)

    def _each(
        self, transform: Callable[[Gridder, Array], Array], x: Array, oshape: Sequence[int]
    ) -> Array:
        xp, gridders = namespace(x), self.gridding.gridders(x)
        result = xp.empty(oshape, x.dtype)
        inputs, outputs = (a.reshape(self.sampling.batch, len(gridders), -1) for a in (x, result))

        def work(task: tuple[slice, int]) -> None:
            lanes, group = task
            packed = xp.ascontiguousarray(inputs[lanes, group].T)
            outputs[lanes, group] = transform(gridders[group], packed).T

        blocks = self.gridding.lane_blocks(self.sampling.batch, len(gridders), x)
        tasks = list(itertools.product(blocks, range(len(gridders))))
        list(threads.run(work, tasks, threaded=on_cpu(x)))
        return result
