"""ADMM that needs no step size and few applications of the normal operator."""

import math
from collections import deque

import numpy as np
import sigpy as sp

from opkit.apps.cg import ROUNDING_MARGIN
from opkit.apps.equations import NormalEquations, inner, norm
from opkit.apps.priors import Prior
from opkit.arrays import Array, namespace
from opkit.linops.algebra import normal

STEPS = 2  # new search directions in each iteration
MEMORY = 6  # old ones that are searched again
RELAXATION = 1.7
FIRST_RHO, MAX_RHO = 0.3, 1e4  # times the normal operator's mean eigenvalue
BALANCE = 3  # the dual residual aimed for, over the primal one
BALANCING_ITERATIONS = range(4, 100, 5)  # convergence is certain only once rho stays fixed


class ADMM(sp.alg.ADMM):  # type: ignore[misc]
    """Minimise 1/2 x^H normal(x) - Re(b^H x) + beta g(z), subject to z = G x.

    G is the prior's transform. The update of x solves (normal + rho G^H G) x = b + rho G^H (z - u)
    in part, along conjugate directions. Only the right side changes between iterations, so the
    last few directions stay conjugate and are searched again with no call of `normal`.

    Attributes:
        residuals: At the start and after each iteration, the larger of the Lagrangian's gradient
            in x relative to |b|, and |G x - z| relative to the largest |x| or |z| so far.
    """

    c = 0  # of SigPy's constraint, A(x) + B(z) = c

    def __init__(
        self,
        equations: NormalEquations,
        prior: Prior,
        beta: float,
        x0: Array,
        max_iter: int,
        tol: float,
    ) -> None:
        # The steps are methods. Stored as callbacks, they would form a reference cycle.
        sp.alg.Alg.__init__(self, max_iter)
        self.normal, b = equations.normal, equations.b
        self.G, self.prox, self.beta = prior.transform, prior.prox, beta
        self.gram = normal(self.G)
        self.device, self.eps = sp.get_device(b), float(np.finfo(b.dtype).eps)
        self.tol = max(tol, ROUNDING_MARGIN * self.eps)
        self.gain = equations.mean_eigenvalue()
        self.rho = FIRST_RHO * self.gain
        self.directions: deque[tuple[Array, Array]] = deque(maxlen=MEMORY)
        self.b_norm, self.largest = norm(b) or 1.0, 0.0
        guessed = x0 is not None and b.any()
        self.x = x0.copy() if guessed else namespace(b).zeros_like(b)
        self.descent = b - self.normal(self.x) if guessed else b.copy()  # of the data term
        self.Gx = self.G(self.x)
        self.z = self.prox(self.beta / self.rho, self.Gx)
        self.u = self.Gx - self.z
        self.residuals = [self._residual()]

    @property
    def solution(self) -> Array:
        """x, or z where they stand for the same: it is z that meets a constraint exactly."""
        return self.z if isinstance(self.G, sp.linop.Identity) else self.x

    @property
    def converged(self) -> bool:
        return self.residuals[-1] <= self.tol

    def minL_x(self) -> None:
        r = self.descent + self.rho * self.G.H(self.z - self.u - self.Gx)
        start, r_start = self.x.copy(), r.copy()
        for direction in self.directions:
            self._search(r, *direction)
        for _ in range(STEPS):
            if new := self._new_direction(r):
                self.directions.append(new)
                self._search(r, *new)
        self.descent += r - r_start + self.rho * self.gram(self.x - start)

    def minL_z(self) -> None:
        self.Gx = self.G(self.x)
        self.relaxed = self.z + RELAXATION * (self.Gx - self.z)
        self.z = self.prox(self.beta / self.rho, self.relaxed + self.u)

    def A(self, x: Array) -> Array:
        return self.relaxed

    def B(self, z: Array) -> Array:
        return -z

    def _update(self) -> None:
        with self.device:
            z = self.z
            super()._update()
            self.residuals.append(self._residual())
            if self.iter in BALANCING_ITERATIONS:
                self._balance(self.z - z)

    def _done(self) -> bool:
        return self.converged or bool(self.iter >= self.max_iter)

    def _new_direction(self, r: Array) -> tuple[Array, Array] | None:
        """`r` made conjugate to the kept directions and of unit curvature, and its product."""
        p = r / (norm(r) or math.inf)
        for old, old_product in self.directions:
            p -= inner(old_product, p) * old
        product = self.normal(p) + self.rho * self.gram(p)
        curvature = inner(p, product).real
        if curvature <= self.eps * self.gain:  # nothing is left but the null space
            return None
        return p / math.sqrt(curvature), product / math.sqrt(curvature)

    def _search(self, r: Array, p: Array, product: Array) -> None:
        step = inner(p, r)
        self.x += step * p
        r -= step * product

    def _balance(self, z_change: Array) -> None:
        """Move rho so that the relative primal and dual residuals fall together."""
        primal = norm(self.relaxed - self.z) * norm(self.u)
        dual = norm(z_change) * norm(self.z)
        factor = np.clip(BALANCE * math.sqrt(primal / dual), 0.1, 10) if dual else 10
        # Below this floor, rounding error would build up in the operator's null space.
        rho = self.gain * float(np.clip(factor * self.rho / self.gain, self.eps**0.5, MAX_RHO))
        if not 0.5 < rho / self.rho < 2:
            self.u *= self.rho / rho
            self.rho = rho
            self.directions.clear()

    def _residual(self) -> float:
        self.largest = max(self.largest, norm(self.x), norm(self.z))
        gradient = norm(self.descent - self.rho * self.G.H(self.u))
        return max(gradient / self.b_norm, norm(self.Gx - self.z) / (self.largest or 1))
