import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opkit import InputError
from opkit.calibration import compression_matrix, mix_coils, whitening_matrix
from tests.reference import error, noise


def covariance(samples):
    samples = samples.reshape(len(samples), -1).astype(complex)
    return samples @ samples.conj().T / samples.shape[1]


@given(coils=st.integers(1, 12), scale=st.sampled_from([1e-9, 1, 1e9]), seed=st.integers(0, 99))
def test_whitened_noise_has_unit_covariance_and_the_input_is_kept(coils, scale, seed):
    rng = np.random.default_rng(seed)
    samples = np.tensordot(scale * noise(rng, coils, coils), noise(rng, coils, 7, 31), axes=1)
    before = samples.copy()
    matrix = whitening_matrix(samples)
    white = mix_coils(matrix, samples)
    assert matrix.dtype == white.dtype == np.complex64
    assert white.shape == samples.shape
    assert error(covariance(white), np.eye(coils)) < 1e-4
    assert np.array_equal(samples, before)


def test_a_dead_coil_stays_zero(rng):
    samples = noise(rng, 4, 4) @ noise(rng, 4, 40_000)
    samples[1] = 0
    white = mix_coils(whitening_matrix(samples), samples)
    assert error(covariance(white), np.diag([1, 0, 1, 1])) < 1e-5


@given(coils=st.integers(1, 6), seed=st.integers(0, 99))
def test_compression_keeps_the_largest_singular_values(coils, seed):
    kspace = noise(np.random.default_rng(seed), 6, 9, 5, dtype=complex)
    matrix = compression_matrix(kspace, coils)
    singular = np.linalg.svd(kspace.reshape(6, -1), compute_uv=False)
    assert error(matrix @ matrix.conj().T, np.eye(coils)) < 1e-12
    assert error(np.linalg.norm(mix_coils(matrix, kspace), axis=(1, 2)), singular[:coils]) < 1e-12


@pytest.mark.parametrize(("energy", "coils"), [(0, 1), (0.85, 1), (0.95, 2), (0.99, 3), (1, 4)])
def test_compression_keeps_the_fewest_coils_with_the_energy(rng, energy, coils):
    rotation, _ = np.linalg.qr(noise(rng, 4, 4))
    kspace = rotation * np.sqrt([0.9, 0.08, 0.015, 0.005])
    assert compression_matrix(kspace, energy=energy).shape == (coils, 4)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: whitening_matrix(np.zeros((4, 9))), "noise is all zero"),
        (lambda: whitening_matrix(np.ones((4, 3))), "3 samples of 4 coils"),
        (lambda: whitening_matrix(np.ones(4)), r"expected \(coil, \*samples\)"),
        (lambda: compression_matrix(np.ones((4, 9)), 5), "at most the 4"),
        (lambda: compression_matrix(np.ones((4, 9)), 0), "coils is 0"),
        (lambda: compression_matrix(np.ones((4, 9)), energy=99), "energy is 99"),
        (lambda: mix_coils(np.eye(3), np.ones((4, 9))), r"\(3, 3\) and data \(4, 9\)"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call()
