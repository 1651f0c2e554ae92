"""ESPIRiT's eigenproblem: the coil vector at each voxel that best fits the kernels."""

import math

import numpy as np

from opkit import threads
from opkit.arrays import Array
from opkit.calibration.resampling import along_axes, fourier_series
from opkit.checks import Shape

SQUARINGS = 6  # as good as 64 steps
CHUNK_VALUES = 2**17


def eigenmaps(kernels: Array, reference: Array, knots: Shape) -> tuple[Array, Array]:
    """Each voxel's first eigenvector (*knots, coil) and eigenvalue (*knots).

    `kernels` is (*taps, coil, kernel). The vectors are in phase with `reference` (coil,).
    """
    lags = _autocorrelation(kernels)
    first, *others = map(fourier_series, knots, lags.shape)
    chunks = min(knots[0], math.ceil(math.prod(knots) * len(reference) ** 2 / CHUNK_VALUES))

    def solve(rows: Array) -> tuple[Array, Array]:
        return _first_eigenpair(along_axes([rows, *others], lags), reference)

    solved = threads.run(solve, np.array_split(first, chunks), threaded=True)
    vectors, values = map(np.concatenate, zip(*solved, strict=True))
    return vectors, values


def _autocorrelation(kernels: Array) -> Array:
    """(*lags, coil, coil): the Fourier series of the matrix that ESPIRiT has at each voxel."""
    *taps, coils, count = kernels.shape
    mirrored = np.flip(kernels, tuple(range(len(taps)))).conj().reshape(-1, count)
    lags = np.zeros((*(2 * n - 1 for n in taps), coils, coils), kernels.dtype)
    for tap in np.ndindex(*taps):
        window = tuple(slice(start, start + n) for start, n in zip(tap, taps, strict=True))
        lags[window] += (mirrored @ kernels[tap].T).reshape(*taps, coils, coils)
    return np.ascontiguousarray(lags.swapaxes(-1, -2)) / math.prod(taps)


def _first_eigenpair(matrices: Array, reference: Array) -> tuple[Array, Array]:
    """By the power method. Starting it from `reference` also sets each vector's phase."""
    power = matrices
    for _ in range(SQUARINGS):
        power = power * (1 / np.einsum("...ii", power).real)[..., None, None]
        power = power @ power
    vectors = power @ reference
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors, np.vecdot(vectors, (matrices @ vectors[..., None])[..., 0]).real
