import numpy as np
import pytest
import sigpy as sp

import opkit
from tests.reference import error, noise


class Counted(opkit.Operator):
    """A matrix that counts the calls of its fast normal."""

    def __init__(self, matrix):
        super().__init__([len(matrix)], [matrix.shape[1]])
        self.matrix, self.normals = matrix, 0

    def _apply(self, x):
        return self.matrix @ x

    def _apply_adjoint(self, y):
        return self.matrix.conj().T @ y

    def _apply_normal(self, x):
        self.normals += 1
        return self.matrix.conj().T @ self.matrix @ x


FLIP = sp.linop.Flip([4])
OURS = {
    "product": lambda A: A * opkit.FFT([4]),
    "product with SigPy's": lambda A: A * FLIP * FLIP,
    "scaled": lambda A: (2 - 1j) * A,
    "scaled by NumPy": lambda A: np.float64(3) * A,
    "scaled on the right": lambda A: A * 2j,
    "negated product": lambda A: -(A * FLIP),
    "stack": lambda A: opkit.Vstack([2 * A, FLIP]),
    "stack on an axis": lambda A: opkit.Vstack([A, opkit.FFT([4])], axis=-1) * FLIP,
    "block diagonal": lambda A: opkit.BlockDiagonal([A, FLIP]),
    "low rank": lambda A: opkit.LowRank([A, FLIP], [[1], [2j]]),
}
SIGPYS = {
    "Compose": lambda A: sp.linop.Compose([A, FLIP, FLIP]),
    "scaled Compose": lambda A: 3j * sp.linop.Compose([A, FLIP]),
    "Vstack": lambda A: sp.linop.Vstack([A, FLIP]),
    "Diag": lambda A: sp.linop.Diag([A, FLIP]),
}


@pytest.mark.parametrize("name", [*OURS, *SIGPYS])
def test_the_fast_normal_survives(rng, name):
    A = Counted(noise(rng, 6, 4))
    B = (OURS | SIGPYS)[name](A)
    x, y = noise(rng, *B.ishape), noise(rng, *B.oshape)
    normal = B.N if name in OURS else opkit.normal(B)
    assert error(normal(x), B.H(B(x))) < 1e-5
    assert A.normals == 1
    assert normal(x).dtype == B(x).dtype == np.complex64
    assert np.vdot(B(x), y) == pytest.approx(np.vdot(x, B.H(y)), rel=1e-4)


def test_sigpys_wrong_normal_is_not_inherited(rng):
    overlapping = sp.linop.ArrayToBlocks([8], [4], [2]) * opkit.FFT([8])
    x = noise(rng, 8)
    assert error(opkit.normal(overlapping)(x), overlapping.H(overlapping(x))) < 1e-6


def test_a_transpose_whose_adjoint_sigpy_gets_wrong_is_refused(rng):
    F, x = opkit.FFT([3, 3, 3]), noise(rng, 3, 3, 3)
    wrong, right = (sp.linop.Transpose([3, 3, 3], axes) for axes in [(0, -1, 1), (-3, -1, -2)])
    assert error((F * right).N(x), x) < 1e-6
    for use in (
        lambda: F * wrong,
        lambda: opkit.BlockDiagonal([wrong]),
        lambda: opkit.SenseRecon(wrong * F, x),
    ):
        with pytest.raises(opkit.InputError, match=r"axes \(0, -1, 1\), expected \(0, 2, 1\)"):
            use()


def test_the_normal_of_sigpys_fft_is_a_new_array(rng):
    x = noise(rng, 5)
    result = opkit.normal(sp.linop.FFT([5]))(x)
    assert error(result, x) < 1e-6
    assert not np.shares_memory(result, x)


def test_a_stack_keeps_the_imaginary_part_of_real_input(rng):
    x = rng.normal(size=5)
    assert error(opkit.Vstack([opkit.FFT([5])])(x), sp.fft(x.astype(complex))) < 1e-12


def test_adjoints_and_sums(rng):
    A, x = Counted(noise(rng, 4, 4)), noise(rng, 4)
    assert A.H.H is A
    assert error(A.H.N(x), A.matrix @ A.matrix.conj().T @ x) < 1e-6
    assert error(A.N.H(x), A.N(x)) < 1e-6
    assert error((A - 2 * A.H)(x), (A.matrix - 2 * A.matrix.conj().T) @ x) < 1e-6
