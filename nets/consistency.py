"""Data consistency that trusts the data as far as their noise allows."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.special
import torch
from sigpy.linop import Linop
from torch import Tensor, nn

from opkit.apps.cg import ConjugateGradient
from opkit.arrays import Array, cis
from opkit.checks import check_count, check_number, check_shape
from opkit.linops.algebra import check_linop, normal
from opkit.nets.bridge import on_torch_stream, to_array, to_module, to_tensor
from opkit.nets.kspace import nonzero

RUN = 32  # consecutive samples whose power is averaged
QUIETEST = 0.1  # the share of those runs that is taken to hold nothing but noise
PROJECTION_TOL = 1e-6


class Equations(NamedTuple):
    """What the layer needs to know of a batch of scans y = A x + noise."""

    normal: Callable[[Tensor], Tensor]  # A^H A
    adjoint: Tensor  # A^H y
    noise: Tensor  # its variance over the image's power, with an axis of 1 for each of x's
    gain: float | None  # g, if A^H A is g times a projection


class Consistency(nn.Module):
    """The step from z to the solution of (A^H A + lambda) x = A^H y + lambda z."""

    def __init__(self, weight: float, max_iter: int, tol: float) -> None:
        super().__init__()
        check_number("weight", weight, 1e-30, 1e30)
        check_count("max_iter", max_iter)
        check_number("tol", tol, high=1)
        self.log_weight = nn.Parameter(torch.tensor(math.log(weight)))
        self.max_iter, self.tol = max_iter, tol

    def step(self, z: Tensor, equations: Equations) -> Tensor:
        damping = self.log_weight.exp() * equations.noise
        residual = equations.adjoint - equations.normal(z)
        if equations.gain is not None:  # the residual lies in the projection's range
            return residual / (equations.gain + damping)
        return _solve(residual, damping, equations.normal, self.max_iter, self.tol)


class DataConsistency(Consistency):
    """`layer(z, y)` is the x that minimises |A x - y|^2 + lambda |x - z|^2, for any Linop.

    lambda is a learned weight times the noise's variance over the image's power. Both are estimated
    from each `y`, so the data may have any scale. `z` and `y` share any leading batch axes.

    If A^H A is a multiple of a projection, as for one Cartesian coil, x has a closed form.
    Otherwise CG finds it, and the backward pass is one more solve that stores no iterate.

    Args:
        weight: Where the learned weight starts. At best it is the image's power over z's error's.
        max_iter, tol: Of CG. The gradients are only as exact as the solve.
    """

    def __init__(
        self, A: Linop, weight: float = 10.0, *, max_iter: int = 50, tol: float = 1e-5
    ) -> None:
        super().__init__(weight, max_iter, tol)
        check_linop("A", A)
        self.A, self.adjoint, self.normal = A, to_module(A.H), to_module(normal(A))
        self.gain = _projection_gain(self.normal.A)

    def forward(self, z: Tensor, y: Tensor) -> Tensor:
        image, samples = self.A.ishape, self.A.oshape
        check_shape("the end of y", y.shape[-len(samples) :], samples, "the operator's output")
        batch = y.shape[: -len(samples)]
        check_shape("z", z.shape, (*batch, *image), "y's batch axes and the operator's input")
        adjoint = self.adjoint(y)
        scans = y.reshape(*batch, -1).to(torch.complex128)
        energy = _energy(scans)
        gain = _energy(adjoint.reshape(*batch, -1).to(scans.dtype)) / nonzero(energy)
        noise = noise_variance(scans) * gain * math.prod(image) / nonzero(energy)
        noise = noise.reshape(*batch, *[1] * len(image)).to(adjoint.real.dtype)
        return z + self.step(z, Equations(self.normal, adjoint, noise, self.gain))


def noise_variance(samples: Tensor) -> Tensor:
    """(..., sample) -> (...), from the quietest runs of complex k-space. Zeros are not samples.

    The signal in those runs adds to it, so it errs high on clean data.
    """
    variances = []
    for scan in samples.reshape(-1, samples.shape[-1]):
        power = torch.view_as_real(scan[scan != 0]).square().sum(dim=-1)
        if run := min(RUN, len(power)):
            # The power of a run of pure noise has a gamma distribution.
            expected = float(scipy.special.gammaincinv(run, QUIETEST))
            variances.append(power.unfold(0, run, run).sum(dim=1).quantile(QUIETEST) / expected)
        else:
            variances.append(power.sum())
    return torch.stack(variances).reshape(samples.shape[:-1])


def _energy(x: Tensor) -> Tensor:
    return torch.view_as_real(x).square().sum(dim=(-2, -1))


def _projection_gain(N: Linop) -> float | None:
    """The g for which N N = g N, if there is one. A random probe decides it."""
    once = N(cis(np.random.default_rng(0).uniform(0, 2 * np.pi, N.ishape)))
    twice = N(once)
    gain = float(np.linalg.norm(twice) / (np.linalg.norm(once) or 1))
    close = np.linalg.norm(twice - gain * once) < PROJECTION_TOL * np.linalg.norm(twice)
    return gain if close else None


class _Solve(torch.autograd.Function):
    """x = (normal + damping)^-1 b. The matrix is Hermitian, so this is its own backward pass."""

    @staticmethod
    def forward(
        ctx: Any,
        b: Tensor,
        damping: Tensor,
        normal: Callable[[Tensor], Tensor],
        max_iter: int,
        tol: float,
    ) -> Tensor:
        def system(array: Array) -> Array:
            x = to_tensor(array)
            return to_array(normal(x) + damping * x)

        # The batch is one system. At equal scale, `tol` holds for a faint member too.
        axes = [axis for axis, size in enumerate(damping.shape) if size == 1]
        scale = nonzero(b.abs().amax(axes, keepdim=True))
        with on_torch_stream(b):
            solver = ConjugateGradient(system, to_array(b / scale), None, max_iter, tol)
            while not solver.done():
                solver.update()
            x = to_tensor(solver.solution) * scale
        ctx.save_for_backward(x, damping)
        ctx.settings = normal, max_iter, tol
        return x

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        x, damping = ctx.saved_tensors
        of_b = _solve(gradients[0], damping, *ctx.settings)
        return of_b, -(of_b * x.conj()).real.sum_to_size(damping.shape), None, None, None


_solve: Callable[..., Tensor] = _Solve.apply
