import numpy as np
import pytest
import scipy.linalg
import sigpy as sp

import opkit
from tests.reference import (
    assert_matches,
    difference_matrix,
    error,
    fourier_matrix,
    noise,
    positions,
    random_model,
)

SHAPES = [(7, 10), (3, 6, 5)]
each_shape = pytest.mark.parametrize("shape", SHAPES)
each_dtype = pytest.mark.parametrize("dtype", [np.complex64, np.complex128])


@each_shape
@each_dtype
def test_pointwise_operators(rng, shape, dtype):
    mask, maps = rng.random(shape[-1]) < 0.7, noise(rng, 3, *shape, dtype=complex)
    phase = rng.uniform(-3, 3, (2, *shape))
    for A, diagonals in [
        (opkit.Mask(shape, mask), [np.broadcast_to(mask, shape) * 1.0]),
        (opkit.CoilMaps(maps), maps),
        (opkit.ShotPhase(phase), np.exp(1j * phase)),
    ]:
        assert_matches(A, np.vstack([np.diag(d.ravel()) for d in diagonals]), 1e-6, dtype)


def test_constants_move_to_a_device_once(rng, monkeypatch):
    A, x = opkit.Sense(**random_model(rng, (7, 10))), noise(rng, 7, 10)
    first, moved = A.N(x), []
    monkeypatch.setattr(sp, "to_device", lambda array, *_: moved.append(array) or array)
    assert np.array_equal(A.N(x), first)
    assert not moved
    A.N(x.astype(complex))  # another precision needs its own
    assert moved


def test_coil_maps_keep_a_batch(rng):
    maps, images = noise(rng, 3, 4, 5), noise(rng, 3, 4, 5)
    assert error(opkit.CoilMaps(maps, images.shape)(images), maps[:, None] * images) < 1e-6


@each_shape
@each_dtype
def test_fft(shape, dtype):
    assert_matches(opkit.FFT(shape), fourier_matrix(shape, positions(shape) * shape), 1e-6, dtype)


def test_fft_over_some_axes_follows_sigpy(rng):
    x = noise(rng, 3, 6, 5)
    assert error(opkit.FFT(x.shape, axes=(0, -1))(x), sp.fft(x, axes=(0, -1))) < 1e-6


@each_shape
@pytest.mark.parametrize("tol", [1e-3, 1e-5])
@pytest.mark.parametrize("batch", [(), (2, 2)])
def test_nufft(rng, shape, tol, batch):
    coord = rng.uniform(-0.7, 0.7, (200, len(shape))) * shape  # past the edge of k-space
    matrix = np.kron(np.eye(int(np.prod(batch))), fourier_matrix(shape, coord))
    assert_matches(opkit.NUFFT((*batch, *shape), coord, tol), matrix, tol)


@pytest.mark.parametrize("shape", [(200, 301), (40, 50, 45)])
@pytest.mark.parametrize("tol", [1e-3, 1e-5])
def test_nufft_at_a_real_size(rng, shape, tol):
    coord = rng.uniform(-0.5, 0.5, (40, len(shape))) * shape
    A, matrix = opkit.NUFFT(shape, coord, tol), fourier_matrix(shape, coord)
    x, y = noise(rng, *shape), noise(rng, 40)
    assert error(A(x), matrix @ x.ravel()) <= tol
    assert error(A.H(y).ravel(), y @ matrix.conj()) <= tol


@each_shape
def test_dft_is_exact(rng, shape, monkeypatch):
    monkeypatch.setattr("opkit.linops.dft.BLOCK_ENTRIES", 1000)
    coord = rng.uniform(-0.5, 0.5, (2, 40, len(shape))) * shape
    field_hz, times = rng.uniform(200, 400, shape), rng.uniform(0, 0.02, (2, 40))
    shots = fourier_matrix(shape, coord) * np.exp(-2j * np.pi * times[..., None] * field_hz.ravel())
    A = opkit.DFT((2, *shape), coord, field_hz=field_hz, times=times, per_shot=True)
    assert_matches(A, scipy.linalg.block_diag(*shots), 1e-12, np.complex128)


@each_shape
@pytest.mark.parametrize("axes", [None, (1,)])
def test_roughness(rng, shape, axes):
    C, dense = opkit.Roughness(shape, axes), difference_matrix(shape, axes)
    x = noise(rng, *shape)
    assert error(C.N(x).ravel(), dense.T @ dense @ x.ravel()) < 1e-6
    assert error(C(x)[C(x) != 0], dense @ x.ravel()) < 1e-6
    assert not C(np.ones(shape)).any()
    y = noise(rng, *C.oshape)
    assert np.vdot(C(x), y) == pytest.approx(np.vdot(x, C.H(y)), rel=1e-5)


@each_dtype
def test_temporal_basis(rng, dtype):
    basis = noise(rng, 5, 2, dtype=complex)
    assert_matches(
        opkit.TemporalBasis((3, 4), basis), np.kron(basis.conj(), np.eye(12)), 1e-6, dtype
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: opkit.Mask((4, 6), np.ones(4)), r"mask has shape \(4,\)"),
        (lambda: opkit.Mask((4, 0), True), "shape is"),
        (lambda: opkit.Mask((2,), [[1], [1, 1]]), "not a rectangular array"),
        (lambda: opkit.FFT((4, 6), axes=(1, -1)), "distinct axes"),
        (lambda: opkit.Roughness((4, 6), axes=(2,)), "distinct axes"),
        (lambda: opkit.CoilMaps(np.ones((2, 4, 6)), (6, 4)), "that of maps"),
        (lambda: opkit.NUFFT((4, 6), np.zeros((9, 3))), r"coord has shape \(9, 3\)"),
        (lambda: opkit.NUFFT((3, 4, 6), np.zeros((2, 9, 2)), per_shot=True), "shot axis"),
        (lambda: opkit.NUFFT((30000,), [[1.5]]), "at most 25200 voxels"),
        (lambda: opkit.TemporalBasis((4,), np.ones((2, 3))), "rank at most rep"),
        (lambda: opkit.FFT((4, 4))(np.ones(4)), r"has shape \(4,\), expected \(4, 4\)"),
        (lambda: opkit.FFT((4, 4)) * opkit.FFT((4,)), r"expected \(4, 4\)"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(opkit.InputError, match=message):
        build()
