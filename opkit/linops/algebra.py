"""The base of every operator, and products that keep their fast normal."""

from collections.abc import Sequence
from numbers import Number
from typing import Any

import numpy as np
import sigpy as sp
from sigpy.linop import Linop

from opkit.arrays import Array, as_complex, namespace
from opkit.checks import InputError, check_shape


class Operator(Linop):  # type: ignore[misc]
    """A Linop that checks its input's shape in full and keeps its precision.

    Subclasses write `_apply` and `_apply_adjoint`, and `_apply_normal` where it has a shortcut.
    Each receives a complex array of the right shape and returns a new array.

    >>> class Flip(Operator):
    ...     def _apply(self, x): return x[::-1].copy()
    ...     _apply_adjoint = _apply
    >>> (2 * Flip([3], [3])).N(np.arange(3.0))
    array([0.+0.j, 4.+0.j, 8.+0.j])
    """

    __array_ufunc__ = None  # so that `numpy_scalar * A` reaches __rmul__

    thread_safe = False
    """Whether stacks may apply this operator on a worker thread, beside others."""

    def apply(self, input: Array) -> Array:
        check_shape(f"the input of {self.repr_str}", input.shape, self.ishape)
        with sp.get_device(input):
            x = as_complex(input)
            return self._apply(x).astype(x.dtype, copy=False)

    def _apply_adjoint(self, y: Array) -> Array:
        raise NotImplementedError(f"{self.repr_str} has no adjoint")

    def _apply_normal(self, x: Array) -> Array:
        return self._apply_adjoint(self._apply(x))

    def _weighted_normal(self, weights: Array) -> Linop | None:
        """A^H diag(weights) A in single precision, if there is a shortcut."""
        return None

    # SigPy caches these two on the operator. That reference cycle would keep each finished
    # slice in memory until the garbage collector happened to run.
    @property
    def H(self) -> Linop:
        """The adjoint."""
        return self._adjoint_linop()

    @property
    def N(self) -> Linop:
        """The normal operator, A^H A."""
        return self._normal_linop()

    def _adjoint_linop(self) -> Linop:
        return Adjoint(self)

    def _normal_linop(self) -> Linop:
        return Normal(self)

    def __mul__(self, other: Any) -> Any:
        if isinstance(other, Linop):
            return Product(self, other)
        if isinstance(other, namespace(other).ndarray):
            return self.apply(other)
        return self.__rmul__(other)

    def __rmul__(self, other: Any) -> Any:
        return Scaled(self, other) if isinstance(other, Number) else NotImplemented

    def __call__(self, input: Any) -> Any:
        return self * input


class Adjoint(Operator):
    def __init__(self, operator: Operator) -> None:
        super().__init__(operator.ishape, operator.oshape, f"{operator.repr_str}.H")
        self.operator = operator
        self.thread_safe = operator.thread_safe

    def _apply(self, x: Array) -> Array:
        return self.operator._apply_adjoint(x)

    def _apply_adjoint(self, y: Array) -> Array:
        return self.operator._apply(y)

    def _adjoint_linop(self) -> Linop:
        return self.operator


class Normal(Operator):
    def __init__(self, operator: Operator) -> None:
        super().__init__(operator.ishape, operator.ishape, f"{operator.repr_str}.N")
        self.operator = operator
        self.thread_safe = operator.thread_safe

    def _apply(self, x: Array) -> Array:
        return self.operator._apply_normal(x)

    def _apply_adjoint(self, y: Array) -> Array:
        return self._apply(y)


class Product(Operator):
    """A * B, whose normal is B.H * A.N * B."""

    def __init__(self, outer: Linop, inner: Linop) -> None:
        check_linop("the left factor", outer)
        check_linop("the right factor", inner)
        check_shape(f"the output of {inner.repr_str}", inner.oshape, outer.ishape)
        super().__init__(outer.oshape, inner.ishape, f"{outer.repr_str} * {inner.repr_str}")
        self.outer, self.inner = outer, inner
        self.thread_safe = all_thread_safe([outer, inner])

    def _apply(self, x: Array) -> Array:
        return self.outer(self.inner(x))

    def _apply_adjoint(self, y: Array) -> Array:
        return self.inner.H(self.outer.H(y))

    def _apply_normal(self, x: Array) -> Array:
        if isinstance(self.outer, sp.linop.Multiply) and np.ndim(self.outer.mult) == 0:
            # This is how SigPy writes `scalar * A`.
            return float(abs(self.outer.mult)) ** 2 * normal(self.inner)(x)
        return self.inner.H(normal(self.outer)(self.inner(x)))


class Scaled(Operator):
    """scale * A, whose normal is |scale|^2 A.N."""

    def __init__(self, operator: Operator, scale: Any) -> None:
        super().__init__(operator.oshape, operator.ishape, f"{scale} * {operator.repr_str}")
        self.operator, self.scale = operator, complex(scale)
        self.thread_safe = operator.thread_safe

    def _apply(self, x: Array) -> Array:
        return self.scale * self.operator(x)

    def _apply_adjoint(self, y: Array) -> Array:
        return self.scale.conjugate() * self.operator.H(y)

    def _apply_normal(self, x: Array) -> Array:
        return abs(self.scale) ** 2 * self.operator.N(x)


class Composite(Operator):
    """A named operator that `model`, made of other operators, carries out."""

    def __init__(self, model: Linop) -> None:
        super().__init__(model.oshape, model.ishape)
        self.model = model
        self.thread_safe = all_thread_safe([model])

    def _apply(self, x: Array) -> Array:
        return self.model(x)

    def _apply_adjoint(self, y: Array) -> Array:
        return self.model.H(y)

    def _apply_normal(self, x: Array) -> Array:
        return normal(self.model)(x)

    def _weighted_normal(self, weights: Array) -> Linop | None:
        return weighted_normal(self.model, weights)


def normal(A: Linop) -> Linop:
    """A^H A for any Linop, with the fast normal of each part kept.

    For opkit's operators this is `A.N`. SigPy's own products and stacks lose the normals of
    their parts, and some of its shortcuts are wrong, so those are rebuilt here.
    """
    if isinstance(A, sp.linop.Compose):
        outer, *inner = A.linops
        return Product(outer, sp.linop.Compose(inner)).N if inner else normal(outer)
    if isinstance(A, sp.linop.Vstack):
        return sp.linop.Add([normal(part) for part in A.linops])
    if isinstance(A, sp.linop.Diag):
        return sp.linop.Diag([normal(part) for part in A.linops], A.iaxis, A.iaxis)
    return A.H * A if type(A).__module__.startswith("sigpy.") else A.N


def weighted_normal(A: Linop, weights: Array) -> Linop | None:
    """The shortcut of any Linop that has one. Its input may have a further axis of length 1."""
    return A._weighted_normal(weights) if isinstance(A, Operator) else None


def all_thread_safe(linops: Sequence[Linop]) -> bool:
    return all(isinstance(A, Operator) and A.thread_safe for A in linops)


def check_linop(name: str, value: object) -> None:
    if not isinstance(value, Linop):
        raise InputError(f"{name} has type {type(value).__name__}, expected a SigPy Linop")
    if isinstance(value, sp.linop.Transpose) and value.axes is not None:
        axes = [int(axis) % len(value.ishape) for axis in value.axes]
        if not np.array_equal(np.argsort(axes), np.argsort(value.axes)):
            raise InputError(
                f"{name} holds a Transpose with axes {tuple(value.axes)}, expected {tuple(axes)}: "
                "SigPy's adjoint is wrong for negative axes"
            )
    for part in getattr(value, "linops", ()):
        check_linop(name, part)
