"""The checks that any operator must pass before a solver can trust it."""

import numpy as np
import sigpy as sp
from sigpy.linop import Linop

from opkit.arrays import Array, namespace
from opkit.checks import check_number
from opkit.linops.algebra import check_linop, normal
from opkit.metrics import relative_error


def check(A: Linop, tol: float = 1e-4, *, device: int = -1) -> dict[str, float]:
    """Test `A` on seeded complex64 noise, and return each test's relative error.

    It raises `AssertionError` unless `A` is linear, `A.H` is its adjoint and `A.N` is `A.H * A`,
    all within `tol`, and unless they leave their inputs alone. A sign or scale that is wrong in
    both `A` and `A.H` passes, so compare with a reference as well, such as `DFT`.

    >>> import opkit
    >>> sorted(check(opkit.FFT((5, 8))))
    ['adjoint', 'linearity', 'normal']
    """
    check_linop("A", A)
    check_number("tol", tol)
    rng = np.random.default_rng(0)

    def noise(shape: list[int]) -> Array:
        pairs = rng.standard_normal((*shape, 2), np.float32)
        return sp.to_device(pairs.view(np.complex64)[..., 0], device)

    def apply(name: str, operator: Linop, x: Array) -> Array:
        given = x.copy()
        y = operator(given)
        if not (given == x).all():
            raise AssertionError(f"{name} changes its input")
        if list(y.shape) != list(operator.oshape):
            raise AssertionError(f"{name} gives shape {y.shape}, expected {tuple(operator.oshape)}")
        return y.astype(complex)

    with sp.Device(device):
        x, other = noise(A.ishape), noise(A.ishape)
        forward, xp = apply("A", A, x), namespace(x)
        if not forward.any():
            raise AssertionError("A gives only zeros")
        # Against noise alone, both products would be so small that rounding swamped them.
        y = (forward / xp.linalg.norm(forward) + noise(A.oshape) / forward.size**0.5).astype(
            x.dtype
        )
        expected = xp.vdot(forward, y)
        errors = {
            "linearity": relative_error(apply("A", A, x + 2j * other), forward + 2j * A(other)),
            "adjoint": float(abs(xp.vdot(x, apply("A.H", A.H, y)) / expected - 1)),
            "normal": relative_error(apply("A.N", normal(A), x), A.H(A(x))),
        }
    for name, error in errors.items():
        if not error <= tol:
            raise AssertionError(
                f"the {name} test of {A.repr_str} errs by {error:.2g}, over {tol:g}"
            )
    return errors
