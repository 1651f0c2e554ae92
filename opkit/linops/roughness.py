"""The differences that the quadratic penalty acts on."""

from collections.abc import Iterator, Sequence

from opkit.arrays import Array, namespace
from opkit.checks import as_axes, as_shape
from opkit.linops.algebra import Operator


class Roughness(Operator):
    """First differences x[j + 1] - x[j] along `axes` (default: all), with no wrap at the edges.

    (*shape) -> (axis, *shape). The last entry along each axis has no neighbour and is zero.

    >>> import numpy as np
    >>> Roughness((3,))(np.array([1.0, 2.0, 4.0])).real
    array([[1., 2., 0.]])
    """

    thread_safe = True

    def __init__(self, shape: Sequence[int], axes: Sequence[int] | None = None) -> None:
        shape = as_shape("shape", shape)
        self.axes = as_axes(axes, len(shape))
        super().__init__([len(self.axes), *shape], shape)

    def _apply(self, x: Array) -> Array:
        y = namespace(x).zeros(self.oshape, x.dtype)
        for differences, (here, following) in zip(y, self._neighbours(), strict=True):
            differences[here] = x[following] - x[here]
        return y

    def _apply_adjoint(self, y: Array) -> Array:
        x = namespace(y).zeros(self.ishape, y.dtype)
        for differences, (here, following) in zip(y, self._neighbours(), strict=True):
            x[following] += differences[here]
            x[here] -= differences[here]
        return x

    def _neighbours(self) -> Iterator[tuple[tuple[slice, ...], tuple[slice, ...]]]:
        for axis in self.axes:
            leading = (slice(None),) * axis
            yield (*leading, slice(-1)), (*leading, slice(1, None))
