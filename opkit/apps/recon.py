"""Least squares with a prior, for one image and for a low-rank series."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.linalg
import sigpy as sp
from sigpy.linop import Linop
from sigpy.prox import Prox

from opkit import threads
from opkit.apps.adaptive import AdaptivePenalty
from opkit.apps.admm import ADMM
from opkit.apps.cg import ConjugateGradient
from opkit.apps.equations import NormalEquations
from opkit.apps.priors import PRIORS, Prior, Rescaled
from opkit.arrays import Array, as_complex, as_finite
from opkit.checks import (
    InputError,
    Shape,
    as_axes,
    check_broadcasts,
    check_choice,
    check_count,
    check_number,
    check_shape,
)
from opkit.linops.algebra import check_linop
from opkit.linops.lowrank import LowRank, Mixing
from opkit.linops.pointwise import Mask
from opkit.linops.roughness import Roughness

MAX_BETA = 1e30  # more overflows single precision


class Unknowns(NamedTuple):
    """The variables that are solved for, which need not be the operator's input."""

    model: Linop
    axes: Shape  # that the prior runs along
    frames: Shape  # the axes that it couples
    from_input: Linop
    to_input: Linop


class PenalisedLeastSquares(sp.app.App, ABC):  # type: ignore[misc]
    """What both apps share. `SenseRecon` describes the arguments."""

    def __init__(
        self,
        A: Linop,
        y: Array,
        beta: float = 0.0,
        max_iter: int = 50,
        *,
        prior: str | Prox = "roughness",
        tol: float = 1e-5,
        weights: Array = None,
        x0: Array = None,
        penalty_axes: Sequence[int] | None = None,
        show_pbar: bool = True,
    ) -> None:
        check_linop("A", A)
        if not isinstance(prior, Prox):
            check_choice("prior", prior, ("roughness", *PRIORS, "adaptive"))
        if prior == "adaptive" and x0 is None:
            raise InputError("prior is 'adaptive', which needs a first reconstruction as x0")
        check_number("beta", beta, high=MAX_BETA)
        check_count("max_iter", max_iter, minimum=0)
        check_number("tol", tol, high=1)
        unknowns = self._unknowns(A, prior, penalty_axes)
        y = self._data(A, y)
        check_shape("y", y.shape, A.oshape, "the operator's output")
        self._device, self._to_input = sp.get_device(y), unknowns.to_input
        if x0 is not None:
            x0 = sp.to_device(as_finite("x0", x0), self._device)
            check_shape("x0", x0.shape, A.ishape, "the operator's input")
        A = unknowns.model
        if weights is not None:
            root = Mask(A.oshape, self._root_weights(A, weights))
            A, y = root * A, root(y)
        with self._device:
            curvature = float(beta) if prior == "roughness" else 0.0
            self._equations = NormalEquations(A, as_complex(y), curvature)
            x0 = None if x0 is None else self._equations.reduce(unknowns.from_input(x0))
            alg = _solver(self._equations, unknowns, prior, float(beta), x0, max_iter, tol)
        super().__init__(alg, show_pbar=show_pbar)

    @property
    def residuals(self) -> list[float]:
        """The relative residual at the start and after each iteration."""
        return list(self.alg.residuals)

    @property
    def converged(self) -> bool:
        """Whether the residual reached `tol`."""
        return bool(self.alg.converged)

    @abstractmethod
    def _unknowns(self, A: Linop, prior: str | Prox, axes: Sequence[int] | None) -> Unknowns: ...

    def _data(self, A: Linop, y: Array) -> Array:
        return as_finite("y", y)

    def _root_weights(self, A: Linop, weights: Array) -> Array:
        weights = sp.to_device(as_finite("weights", weights, real=True))
        check_broadcasts("weights", weights.shape, A.oshape)
        if weights.min() < 0:
            raise InputError(f"weights go down to {weights.min():g}, expected none below 0")
        return weights**0.5

    def _summarize(self) -> None:
        if self.show_pbar:
            self.pbar.set_postfix(residual=f"{self.alg.residuals[-1]:.1e}", refresh=False)

    def _output(self) -> Array:
        with self._device:
            return self._equations.restore(self._to_input(self.alg.solution))


class SenseRecon(PenalisedLeastSquares):
    """Minimise 1/2 |sqrt(weights) (A x - y)|^2 + beta R(x).

    `run()` returns x, on the device of `y` and in its precision.

    Args:
        A: The forward model: `Sense`, or any other Linop.
        y: The data, in the shape of the output of `A`.
        beta: The weight of the penalty.
        max_iter: The most iterations to run.
        prior: R. `roughness` is 1/2 |C x|^2, where C is `Roughness`, and runs CG. So does
            `adaptive`, a Wiener filter that `x0` guides, for which `beta` is the noise variance.
            The others run ADMM: `tv`, `wavelet`, `llr`, or any `sigpy.prox.Prox` on A's input.
        tol: Stop when the residual of the optimality conditions is this fraction of A^H y.
        weights: Non-negative, and they broadcast to `y`. For example, 1 / noise variance.
        x0: The initial guess. The default is zero.
        penalty_axes: The image axes to penalise. The default is all. For `llr`, the other axes
            are the frames.
        show_pbar: Whether to draw a progress bar.

    >>> import numpy as np, opkit
    >>> A = opkit.Sense(np.ones((1, 2, 2)))
    >>> abs(SenseRecon(A, A(np.eye(2)), show_pbar=False).run()).round(3)
    array([[1., 0.],
           [0., 1.]])
    """

    def _unknowns(self, A: Linop, prior: str | Prox, axes: Sequence[int] | None) -> Unknowns:
        axes = as_axes(axes, len(A.ishape))
        others = tuple(axis for axis in range(len(A.ishape)) if axis not in axes)
        return _unchanged(A, axes, others if prior == "llr" else ())


class LowRankRecon(PenalisedLeastSquares):
    """Minimise 1/2 |sqrt(weights) (A U - y)|^2 + beta R for a `LowRank` A.

    It takes the arguments of `SenseRecon`. A named prior acts on the series x = A.expand(U):
    `roughness` is 1/2 sum_r |C x_r|^2, `adaptive` weighs each column of the basis apart, and the
    others couple the repetitions. A Prox acts on U.
    `y` and `weights` may be lists, with an array for each repetition. `run()` returns U.

    >>> import numpy as np, opkit
    >>> M = opkit.LowRank([opkit.Sense(np.ones((1, 2, 2)))] * 3, basis=[[1], [2], [3]])
    >>> U = LowRankRecon(M, M(np.ones((1, 2, 2))), show_pbar=False).run()
    >>> abs(M.expand(U))[:, 0, 0].round(3)
    array([1., 2., 3.])
    """

    def _unknowns(self, A: Linop, prior: str | Prox, axes: Sequence[int] | None) -> Unknowns:
        if not isinstance(A, LowRank):
            raise InputError(f"the operator is {A.repr_str}, expected a LowRank")
        image, basis = A.ishape[1:], A.temporal.basis.host.astype(complex)
        axes = tuple(1 + axis for axis in as_axes(axes, len(image)))
        if isinstance(prior, Prox):
            return _unchanged(A, axes, (0,))
        # The solver runs on an orthonormal basis of the same span. There it converges however
        # skewed the given one is, and the prior of the coefficients is that of the series.
        with threads.serial_blas():
            span = scipy.linalg.orth(basis)
            if not span.size:
                raise InputError("basis is all zero")
            if span.shape == basis.shape:  # in the columns' own order, as `adaptive` wants them
                span = np.linalg.qr(basis).Q
            change = span.T @ basis.conj()
            inverse = np.linalg.pinv(change)
        model = LowRank(A.frames, span)
        return Unknowns(model, axes, (0,), Mixing(image, change), Mixing(image, inverse))

    def _data(self, A: Linop, y: Array) -> Array:
        if isinstance(y, list | tuple):
            return A.join([as_finite(f"y[{r}]", part) for r, part in enumerate(y)])
        return super()._data(A, y)

    def _root_weights(self, A: Linop, weights: Array) -> Array:
        if not isinstance(weights, list | tuple):
            return super()._root_weights(A, weights)
        check_shape("the list of weights", [len(weights)], [len(A.frames)], "(rep,)")
        roots = map(super()._root_weights, A.frames, weights)
        return A.join(list(map(np.broadcast_to, roots, (frame.oshape for frame in A.frames))))


def _solver(
    equations: NormalEquations,
    unknowns: Unknowns,
    prior: str | Prox,
    beta: float,
    x0: Array,
    max_iter: int,
    tol: float,
) -> sp.alg.Alg:
    shape, beta = unknowns.model.ishape, beta / equations.gain
    if isinstance(prior, Prox):
        check_shape("prior", prior.shape, shape, "the operator's input")
        split = Prior(sp.linop.Identity(shape), Rescaled(prior, equations))
        return ADMM(equations, split, beta, x0, max_iter, tol)
    if prior in PRIORS:
        split = PRIORS[prior](shape, unknowns.axes, unknowns.frames)
        if beta:  # these are norms, so they scale as x does
            return ADMM(equations, split, beta / equations.unit, x0, max_iter, tol)
    if not beta:
        return ConjugateGradient(equations.normal, equations.b, x0, max_iter, tol)
    if prior == "adaptive":
        variance = beta / equations.unit / equations.unit
        penalty = AdaptivePenalty(x0, unknowns.axes, variance, equations.mean_eigenvalue())
    else:
        penalty = beta * Roughness(shape, unknowns.axes).N

    def system(x: Array) -> Array:
        return equations.normal(x) + penalty(x)

    return ConjugateGradient(system, equations.b, x0, max_iter, tol)


def _unchanged(A: Linop, axes: Shape, frames: Shape) -> Unknowns:
    same = sp.linop.Identity(A.ishape)
    return Unknowns(A, axes, frames, same, same)
