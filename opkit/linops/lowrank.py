"""The partially separable model of a series, X = U V^H."""

from collections.abc import Iterable, Sequence

from sigpy.linop import Linop

from opkit.arrays import Array, Constant, constant
from opkit.checks import InputError, as_shape
from opkit.linops.algebra import Composite, Operator
from opkit.linops.routes import can_share_a_route, cheapest_route
from opkit.linops.sense import Sense
from opkit.linops.signal import mix
from opkit.linops.stacks import BlockDiagonal


class Mixing(Operator):
    """y[i] = sum_j matrix[i, j] * x[j], for images x[j] of `shape`."""

    thread_safe = True

    def __init__(self, shape: Sequence[int], matrix: Array) -> None:
        super().__init__([len(matrix), *shape], [matrix.shape[1], *shape])
        self.matrix = Constant(matrix)

    def _apply(self, x: Array) -> Array:
        return _new(mix(self.matrix.like(x), x), x)

    def _apply_adjoint(self, y: Array) -> Array:
        return _new(mix(self.matrix.like(y).conj().T, y), y)


def _new(result: Array, operand: Array) -> Array:
    return result.copy() if result is operand else result


class TemporalBasis(Mixing):
    """x[r] = sum_l U[l] * conj(basis[r, l]), from (rank, *shape) to (rep, *shape).

    `basis` is (rep, rank) and need not be orthonormal.

    >>> import numpy as np
    >>> TemporalBasis((1,), [[1], [1j]])(np.ones((1, 1))).imag
    array([[ 0.],
           [-1.]])
    """

    def __init__(self, shape: Sequence[int], basis: Array) -> None:
        shape = as_shape("shape", shape)
        self.basis = constant("basis", basis)
        if len(self.basis.shape) != 2 or self.basis.shape[1] > self.basis.shape[0]:
            raise InputError(
                f"basis has shape {self.basis.shape}, expected (rep, rank) with rank at most rep"
            )
        super().__init__(shape, self.basis.host.conj())


class LowRank(Composite):
    """y[r] = frames[r](sum_l U[l] * conj(basis[r, l])): FORGE's `LRobj`.

    (rank, *image) -> (rep, *output of a frame). If the frames' outputs differ in shape, the
    output is one vector of them all: `split` and `join` convert between it and a list.

    Args:
        frames: A Linop for each repetition, usually a `Sense`.
        basis: (rep, rank). It need not be orthonormal.

    >>> import numpy as np, opkit
    >>> frame = opkit.Sense(np.ones((8, 4, 6)))
    >>> LowRank([frame] * 5, basis=np.eye(5, 2))
    <[5, 8, 4, 6]x[2, 4, 6]> LowRank Linop>
    """

    def __init__(self, frames: Iterable[Linop], basis: Array) -> None:
        self.encoding = BlockDiagonal(frames)
        self.frames = self.encoding.frames
        self.temporal = TemporalBasis(self.frames[0].ishape, basis)
        if self.temporal.oshape[0] != len(self.frames):
            raise InputError(
                f"basis has shape {self.temporal.basis.shape}, expected (rep, rank) "
                f"with a row for each of the {len(self.frames)} frames"
            )
        signals = [A.signal for A in self.frames if type(A) is Sense and not A.exact]
        if len(signals) == len(self.frames) and can_share_a_route(signals):
            super().__init__(cheapest_route(signals, self.temporal.matrix.host))
        else:
            super().__init__(self.encoding * self.temporal)

    @property
    def route(self) -> str:
        """How it is computed. Frames share work if only their sampling and phases differ."""
        return getattr(self.model, "route", "each frame by its own operator")

    def expand(self, U: Array) -> Array:
        """The series (rep, *image) that `U` (rank, *image) stands for."""
        return self.temporal(U)

    def split(self, y: Array) -> list[Array]:
        """Each repetition's part of an output."""
        return self.encoding.split(y)

    def join(self, parts: Sequence[Array]) -> Array:
        """One output from an array for each repetition."""
        return self.encoding.join(parts)
