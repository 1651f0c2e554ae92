import numpy as np
import pytest

from opkit.kernels import loops, prime_factor
from tests.reference import error, noise

RADICES = sorted({radix for choices in prime_factor.RADIX_CHOICES for radix in choices} - {1})


@pytest.mark.parametrize("radix", RADICES)
def test_small_dft(rng, radix):
    x = noise(rng, radix, dtype=complex)
    assert error(np.array(prime_factor.small_dft(list(x))), np.fft.fft(x)) < 1e-14


@pytest.mark.parametrize("grid", [(1,), (50400,), (288, 175), (1, 18, 8), (60, 28, 48)])
@pytest.mark.parametrize("inverse", [False, True])
def test_the_passes_are_the_fft_of_the_occupied_points(rng, grid, inverse):
    occupied = [rng.permutation(length)[: length - length // 4] for length in grid]
    layout = prime_factor.Layout(grid, occupied)
    spectrum = sum(np.ix_(*(layout.spectrum_order(a, np.arange(n)) for a, n in enumerate(grid))))
    values, memory = noise(rng, *grid), np.zeros((layout.points, 4), np.complex64)
    voxels = np.ix_(*occupied)
    if inverse:
        memory[spectrum, 2] = values
    else:
        memory[layout.cells, 2] = values[voxels].ravel()
    for radix, stride, starts in layout.passes[:: -1 if inverse else 1]:
        loops.transform(memory, starts, stride, 1 if inverse else -1, (0,) * radix, (0,) * 4)

    if inverse:
        expected = np.fft.ifftn(values.astype(complex), norm="forward")[voxels]
        assert error(memory[layout.cells, 2], expected.ravel()) < 1e-6
    else:
        padded = np.zeros(grid, complex)
        padded[voxels] = values[voxels]
        assert error(memory[spectrum, 2], np.fft.fftn(padded)) < 1e-6
    assert not memory[:, [0, 1, 3]].any()
