"""Mixtures of coils: prewhitening and compression."""

import numpy as np
import sigpy as sp

from opkit.arrays import Array, as_complex, as_finite
from opkit.checks import InputError, check_count, check_number

DEAD_VARIANCE = 1e-10  # of the largest; single precision rounds to 1e-14 of it
CHUNK_SAMPLES = 2**15


def whitening_matrix(noise: Array) -> Array:
    """(coil, coil): the mixture that gives `noise` (coil, ...) the identity as its covariance.

    It is the Hermitian inverse square root, so each coil stays as much itself as it can. A dead
    coil stays zero.

    >>> abs(whitening_matrix([[2, -2, 2, -2], [4, 4, -4, -4]]))
    array([[0.5 , 0.  ],
           [0.  , 0.25]])
    """
    noise = _as_samples("noise", noise)
    coils, samples = noise.shape
    if samples < coils:
        raise InputError(
            f"noise has {samples} samples of {coils} coils, expected at least as many as coils"
        )
    variances, modes = _principal_components("noise", noise)
    live = variances > DEAD_VARIANCE * variances[0]
    return _like(modes[:, live] / np.sqrt(variances[live]) @ modes[:, live].conj().T, noise)


def compression_matrix(kspace: Array, coils: int | None = None, *, energy: float = 0.99) -> Array:
    """(virtual, coil): the strongest virtual coils of `kspace` (coil, ...), as orthonormal rows.

    There are `coils` of them, or by default the fewest that keep the fraction `energy`.

    >>> abs(compression_matrix([[3, 6], [4, 8]])).round(3)
    array([[0.6, 0.8]])
    """
    kspace = _as_samples("kspace", kspace)
    check_number("energy", energy, high=1)
    variances, modes = _principal_components("kspace", kspace)
    if coils is None:
        kept = np.cumsum(variances)
        coils = int(np.argmax(kept >= energy * kept[-1])) + 1
    check_count("coils", coils)
    if coils > len(kspace):
        raise InputError(f"coils is {coils}, expected at most the {len(kspace)} of kspace")
    return _like(modes[:, :coils].conj().T, kspace)


def mix_coils(matrix: Array, data: Array) -> Array:
    """`matrix` (virtual, coil) times `data` (coil, ...): k-space, images or maps.

    The result has the precision and the device of `data`.

    >>> mix_coils([[1, 1]], [[1, 2], [3, 4]]).real
    array([[4., 6.]])
    """
    matrix, data = as_finite("matrix", matrix), as_complex(as_finite("data", data))
    if matrix.ndim != 2 or matrix.shape[1:] != data.shape[:1]:
        raise InputError(
            f"matrix has shape {matrix.shape} and data {data.shape}, "
            "expected (virtual, coil) and (coil, ...)"
        )
    with sp.get_device(data):
        return (_like(matrix, data) @ data.reshape(len(data), -1)).reshape(-1, *data.shape[1:])


def _as_samples(name: str, value: Array) -> Array:
    """(coil, sample)"""
    array = as_complex(as_finite(name, value))
    if array.ndim < 2:
        raise InputError(f"{name} has shape {array.shape}, expected (coil, *samples)")
    return array.reshape(len(array), -1)


def _principal_components(name: str, samples: Array) -> tuple[Array, Array]:
    """The covariance's eigenvalues, largest first, and its eigenvectors (coil, component)."""
    covariance = np.zeros((len(samples), len(samples)), complex)
    with sp.get_device(samples):
        for start in range(0, samples.shape[1], CHUNK_SAMPLES):
            chunk = samples[:, start : start + CHUNK_SAMPLES].astype(complex)
            covariance += sp.to_device(chunk @ chunk.conj().T)
    if not covariance.any():
        raise InputError(f"{name} is all zero")
    modes, variances, _ = np.linalg.svd(covariance / samples.shape[1], hermitian=True)
    # LAPACK leaves each vector's phase open. This choice is the same on every machine.
    largest = modes[np.abs(modes).argmax(axis=0), range(len(modes))]
    return variances, modes * np.sign(largest).conj()


def _like(matrix: Array, data: Array) -> Array:
    return sp.to_device(matrix.astype(data.dtype), sp.get_device(data))
