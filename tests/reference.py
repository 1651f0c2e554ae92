"""The signal equation as dense float64 matrices, written without any of opkit."""

import numpy as np


def noise(rng, *shape, dtype=np.complex64):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)).astype(dtype)


def error(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    expected = np.asarray(expected, complex)
    return np.linalg.norm(np.ravel(actual - expected)) / np.linalg.norm(expected.ravel())


def positions(shape):
    """(voxel, ndim)"""
    return (np.indices(shape).reshape(len(shape), -1).T - np.array(shape) // 2) / shape


def fourier_matrix(shape, coord):
    """(*samples, voxel)"""
    return (
        np.exp(-2j * np.pi * np.asarray(coord, float) @ positions(shape).T) / np.prod(shape) ** 0.5
    )


def sense_matrix(maps, coord, times=None, field_hz=None, shot_phase=None, r2star=None):
    """(coil * shot * sample, voxel)"""
    matrix = fourier_matrix(maps.shape[1:], coord)
    if field_hz is not None:
        matrix = matrix * np.exp(
            -2j * np.pi * np.asarray(times, float)[..., None] * field_hz.ravel()
        )
    if r2star is not None:
        matrix = matrix * np.exp(-np.asarray(times, float)[..., None] * r2star.ravel())
    if shot_phase is not None:
        matrix = matrix * np.exp(1j * shot_phase.reshape(len(coord), 1, -1))
    return (maps.reshape(len(maps), 1, 1, -1) * matrix).reshape(-1, maps[0].size)


def lowrank_matrix(frames, basis):
    return np.vstack([np.kron(row.conj(), frame) for frame, row in zip(frames, basis, strict=True)])


def difference_matrix(shape, axes=None):
    voxels = np.eye(np.prod(shape)).reshape(*shape, -1)
    axes = range(len(shape)) if axes is None else axes
    return np.vstack([np.diff(voxels, axis=axis).reshape(-1, voxels.shape[-1]) for axis in axes])


def random_model(rng, shape, coils=4, shots=2, samples=90, offset_hz=300):
    """Arguments for both `opkit.Sense` and `sense_matrix`."""
    return {
        "maps": noise(rng, coils, *shape),
        "coord": rng.uniform(-0.5, 0.5, (shots, samples, len(shape))) * shape,
        "times": np.linspace(0.002, 0.012, samples),
        "field_hz": rng.uniform(-80, 80, shape) + offset_hz,
        "shot_phase": rng.uniform(-np.pi, np.pi, (shots, *shape)),
    }


def assert_matches(A, matrix, tol, dtype=np.complex64):
    """Forward, adjoint and normal, with the dtype kept and the input left alone."""
    rng = np.random.default_rng(1)
    for operator, dense in (A, matrix), (A.H, matrix.conj().T), (A.N, matrix.conj().T @ matrix):
        x = noise(rng, *operator.ishape, dtype=dtype)
        before = x.copy()
        y = operator(x)
        assert y.dtype == dtype
        assert list(y.shape) == operator.oshape
        assert np.array_equal(x, before)
        assert not np.shares_memory(x, y)
        assert error(y.ravel(), dense @ x.ravel()) <= tol
