"""The normal equations, in units where no square overflows or vanishes."""

import math

import numpy as np
import sigpy as sp
from sigpy.linop import Linop

from opkit import threads
from opkit.arrays import Array, Constant, as_reals, cis, namespace
from opkit.linops.algebra import normal

MODEST = 2.0**10
OUT_OF_RANGE = "the operator gave NaN or left the range of its precision: check its scale"


class NormalEquations:
    """A^H A x = A^H y as `normal(x / unit) = b`, with both sides near 1.

    Every scale is a power of two, so none changes a solver's rounding.

    Args:
        curvature: The weight of a quadratic penalty, which must be brought into range too.

    Attributes:
        unit: The solution's scale.
        gain: What A^H A was divided by. A penalty must be too.
    """

    def __init__(self, A: Linop, y: Array, curvature: float = 0.0) -> None:
        self._normal, limits = normal(A), np.finfo(y.dtype)
        self._tiny, self._huge = float(limits.tiny), float(limits.max)
        data_scale = self._in_range(_power_of_two(peak(y)))
        # The data are the largest array here, so they are copied only if they must be.
        data_scale = 1.0 if 1 / MODEST < data_scale < MODEST else data_scale
        y = y if data_scale == 1 else y / data_scale
        b = A.H(y).astype(y.dtype, copy=False)
        # What is this small has lost digits, unless it is zero in double precision too.
        if peak(b) < self._tiny / float(limits.eps) and A.H(y.astype(np.complex128)).any():
            raise FloatingPointError(OUT_OF_RANGE)
        b_scale = _power_of_two(peak(b))
        self.b = b / b_scale
        self._root_gain = max(b_scale, _power_of_two(math.sqrt(curvature) or b_scale))
        self.gain = self._root_gain * self._root_gain
        if not 0 < self.gain < math.inf:
            raise FloatingPointError(OUT_OF_RANGE)
        self._in_range(b_scale**2 / self.gain)
        self.unit = data_scale * (b_scale / self.gain)

    def normal(self, x: Array) -> Array:
        scale = 1 / self._root_gain
        return (self._normal(x * scale) * scale).astype(x.dtype, copy=False)

    def mean_eigenvalue(self) -> float:
        """That of `normal`, estimated from one seeded probe. It is 1 if the operator is zero."""
        phase = np.random.default_rng(0).uniform(0, 2 * np.pi, self.b.shape)
        probe = Constant(cis(phase)).like(self.b)
        return abs(inner(probe, self.normal(probe))) / int(probe.size) or 1.0

    def restore(self, x: Array) -> Array:
        """`x` in the units of the problem as it was given."""
        self._in_range(self.unit * peak(x) or 1.0)
        return _scaled(x, self.unit)

    def reduce(self, x: Array) -> Array:
        """The inverse of `restore`."""
        return _scaled(x, 1 / self.unit).astype(self.b.dtype, copy=False)

    def _in_range(self, value: float) -> float:
        if not self._tiny <= value <= self._huge:
            raise FloatingPointError(OUT_OF_RANGE)
        return value


def inner(a: Array, b: Array) -> complex:
    with threads.serial_blas():
        value = complex(namespace(a).vdot(a, b))
    if not math.isfinite(abs(value)):
        raise FloatingPointError(OUT_OF_RANGE)
    return value


def norm(x: Array) -> float:
    return math.sqrt(inner(x, x).real)


def peak(x: Array) -> float:
    """The largest magnitude, or that of a real or imaginary part."""
    with sp.get_device(x):
        parts = as_reals(x)
        parts = abs(parts) if parts.dtype.kind == "c" else parts
        return float(max(parts.max(), -parts.min()))


def _scaled(x: Array, factor: float) -> Array:
    """The factor itself may be out of the range of `x`."""
    return (x.astype(np.complex128) * factor).astype(np.result_type(x.dtype, np.complex64))


def _power_of_two(value: float) -> float:
    """The largest that is at most `value`."""
    if not math.isfinite(value):
        raise FloatingPointError(OUT_OF_RANGE)
    return math.ldexp(0.5, math.frexp(value)[1]) if value else 1.0
