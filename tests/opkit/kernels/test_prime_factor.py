import numba
import numpy as np
import pytest

from opkit.kernels import transform
from opkit.kernels.prime_factor import PRIMES, Layout, good_length, radices
from opkit.kernels.small_dft import small_dft
from opkit.kernels.transform import from_spectrum, to_spectrum
from tests.reference import error, noise

# Only compiled code can call these two.
forward = numba.njit(lambda *arguments: to_spectrum(*arguments))
adjoint = numba.njit(lambda *arguments: from_spectrum(*arguments))


@pytest.mark.parametrize("radix", [4, 8, 9, *PRIMES])
def test_small_dft(rng, radix):
    x = noise(rng, radix, dtype=complex)
    assert error(np.array(small_dft(list(x))), np.fft.fft(x)) < 1e-14


def test_a_good_length_is_near_and_can_be_transformed():
    for least in [*range(1, 600), 50400]:
        assert least <= good_length(least) <= 1.15 * least + 2
        assert radices(good_length(least)) is not None


@pytest.mark.parametrize(
    "grid", [(1, 1), (1, 50400), (288, 175), (512, 27), (1, 18, 8), (60, 22, 48)]
)
def test_the_passes_are_the_fft_of_the_occupied_points(rng, monkeypatch, grid):
    monkeypatch.setattr(transform, "STRIP_BYTES", 2**17)
    occupied = [rng.permutation(length)[: length - length // 4] for length in grid]
    layout, voxels, lanes = Layout(grid, occupied), np.ix_(*occupied), transform.static(4)
    plan = transform.schedule(layout, 4, np.dtype(np.complex64))
    spectrum = sum(np.ix_(*(layout.spectrum_order(a, np.arange(n)) for a, n in enumerate(grid))))
    padded = np.zeros((*grid, 4), complex)
    padded[voxels] = noise(rng, *padded[voxels].shape)
    maps = padded[voxels].astype(np.complex64).reshape(-1, 4)
    memory, ones = np.full((layout.points, 4), np.nan, np.complex64), np.ones(len(maps), "c8")
    axes = range(len(grid))

    forward(memory.ravel(), plan, ones, ones, maps, lanes)
    assert error(memory[spectrum], np.fft.fftn(padded, axes=axes)) < 1e-6

    memory[spectrum] = values = noise(rng, *grid, 4)
    adjoint(memory.ravel(), plan, ones[:0], ones, maps, lanes)
    expected = np.fft.ifftn(values.astype(complex), axes=axes, norm="forward")[voxels]
    assert error(maps, expected.reshape(-1, 4)) < 1e-6
    assert not memory[spectrum].any()
