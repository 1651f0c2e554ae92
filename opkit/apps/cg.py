"""Conjugate gradients that stop in time, at any scale."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import sigpy as sp

from opkit.apps.equations import OUT_OF_RANGE, inner
from opkit.arrays import Array, namespace, on_cpu

ROUNDING_MARGIN = 10


class ConjugateGradient(sp.alg.Alg):  # type: ignore[misc]
    """Solve normal(x) = b for a Hermitian, positive semi-definite `normal`.

    It stops when |b - normal(x)| <= tol |b|, or when only rounding error is left to follow:
    past that point CG diverges on a singular system. Vectors stay on the device of `b`, and
    an iteration waits for it once, to read the scalars of the stopping test.

    Attributes:
        residuals: |b - normal(x)| / |b| at the start and after each iteration.
    """

    def __init__(
        self, normal: Callable[[Array], Array], b: Array, x0: Array, max_iter: int, tol: float
    ) -> None:
        super().__init__(max_iter)
        self.normal = normal
        self.device = sp.get_device(b)
        self.eps = float(np.finfo(b.dtype).eps)
        with self.device:
            # The iteration runs on b / scale, whose squares neither overflow nor vanish.
            self.scale = float(abs(b).max())
            self.r = b / (self.scale or 1)
            self.b_squared = float(_dot(self.r, self.r)) or 1.0
            self.x = namespace(b).zeros_like(b)
            if x0 is not None and self.scale:
                self.x += x0 / self.scale
                self.r -= normal(self.x)
            self.p = self.r.copy()
            (self.r_squared,) = _read(_dot(self.r, self.r))
        self.residuals = [self._residual()]
        self.tol = max(tol, ROUNDING_MARGIN * self.eps)
        self.floor = ROUNDING_MARGIN * self.eps * self.residuals[0]  # high after a poor guess
        self.largest_gain = 0.0
        self.stalled = False

    @property
    def solution(self) -> Array:
        with self.device:
            return self.x * self.scale

    @property
    def converged(self) -> bool:
        return self.residuals[-1] <= self.tol

    def _update(self) -> None:
        with self.device:
            product = self.normal(self.p)
            curvature, length = _dot(self.p, product), _dot(self.p, self.p)
            null = curvature <= self.eps * self.largest_gain * length  # p lies in the null space
            step = self.r_squared / (abs(curvature) + null)  # if so, finite but never taken
            self.r -= step * product
            null, gain, r_squared = _read(null, curvature / length, _dot(self.r, self.r))
            self.largest_gain, self.stalled = max(self.largest_gain, gain), bool(null)
            if not self.largest_gain:
                raise FloatingPointError(OUT_OF_RANGE)
            if self.stalled:
                return
            self.x += step * self.p
            previous, self.r_squared = self.r_squared, r_squared
            self.p *= self.r_squared / previous
            self.p += self.r
        self.residuals.append(self._residual())

    def _done(self) -> bool:
        return (
            self.residuals[-1] <= max(self.tol, self.floor)
            or self.stalled
            or bool(self.iter >= self.max_iter)
        )

    def _residual(self) -> float:
        return math.sqrt(self.r_squared / self.b_squared)


def _dot(a: Array, b: Array) -> Array:
    """A float on the CPU, and on a GPU a scalar that stays there."""
    return inner(a, b).real if on_cpu(a) else namespace(a).vdot(a, b).real


def _read(*scalars: Array) -> Sequence[float]:
    """In one transfer."""
    if on_cpu(scalars[0]):
        return scalars
    values: list[float] = namespace(scalars[0]).stack(scalars).get().tolist()
    if not all(map(math.isfinite, values)):
        raise FloatingPointError(OUT_OF_RANGE)
    return values
