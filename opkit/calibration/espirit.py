"""Coil maps by ESPIRiT (Uecker et al., MRM 71:990, 2014)."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.linalg
import sigpy as sp
from numpy.lib.stride_tricks import sliding_window_view

from opkit.arrays import Array, as_complex, as_finite, namespace
from opkit.calibration.coils import compression_matrix
from opkit.calibration.region import calibration_region
from opkit.calibration.resampling import along_axes, fourier_series, spline
from opkit.checks import InputError, Shape, as_shape, check_count, check_number
from opkit.linops.fourier import FFT

MIN_WIDTH = 6
THIN_SLAB = 12  # fewer partitions are too few for a kernel to slide along
MAX_ORDER = 2048  # of the matrix to decompose, whose cost is cubic
KNOTS_PER_TAP = 8
SQUARINGS = 6
CHUNK_VALUES = 2**17


def espirit(
    kspace: Array,
    shape: Sequence[int] | None = None,
    *,
    width: int = 24,
    kernel: int = 6,
    threshold: float = 0.001,
    crop: float = 0.8,
) -> Array:
    """Coil maps (coil, *shape), with a root sum of squares of 1 in the object and 0 outside.

    Their phase is relative to that of the strongest virtual coil.

    Args:
        kspace: (coil, *grid), 2-D or 3-D, centred, and zero where it is not sampled.
        shape: The maps' image shape, over the same field of view. The default is `grid`.
        width: The most samples a side to calibrate on.
        kernel: The most samples a side in a kernel. A small region gets a smaller one.
        threshold: Keep the kernels with this fraction of the strongest one's energy, unless
            they are noise.
        crop: Zero the maps where the eigenvalue, 1 in tissue, is less. Noise lowers this limit.

    >>> import opkit
    >>> head, maps = opkit.simulation.phantom.head(64), opkit.simulation.phantom.coil_maps(64, 8)
    >>> espirit(opkit.Sense(maps)(head), (128, 128)).shape
    (8, 128, 128)
    """
    kspace = as_complex(as_finite("kspace", kspace))
    if kspace.ndim not in (3, 4):
        raise InputError(f"kspace has shape {kspace.shape}, expected (coil, *grid) in 2-D or 3-D")
    shape = kspace.shape[1:] if shape is None else as_shape("shape", shape)
    if len(shape) != kspace.ndim - 1:
        raise InputError(f"shape is {shape}, expected {kspace.ndim - 1} axes, as in kspace")
    check_count("width", width, MIN_WIDTH)
    check_count("kernel", kernel, 2)
    check_number("threshold", threshold, high=1)
    check_number("crop", crop, high=1)
    with sp.get_device(kspace):
        maps = namespace(kspace).ones((len(kspace), *shape), kspace.dtype)
        if len(kspace) == 1:
            return maps
        block = sp.to_device(kspace[:, *calibration_region(kspace, width)])
        block = block / np.abs(block).max()
        reference = compression_matrix(block, 1)[0].conj()
        for part, part_maps in _slices(block, maps):
            kernels, clarity = _signal_kernels(part, kernel, threshold)
            vectors, values = _eigenmaps(kernels, reference, part_maps.shape[1:])
            _interpolate(vectors, values - crop * clarity, part_maps)
    return maps


def _slices(block: Array, maps: Array) -> list[tuple[Array, Array]]:
    """Pairs of calibration data and the maps to fill: one pair, or one a slice of a thin slab."""
    axis = 1 + int(np.argmin(maps.shape[1:]))
    if maps.ndim < 4 or not block.shape[axis] == maps.shape[axis] < THIN_SLAB:
        return [(block, maps)]
    slices = FFT(block.shape, [axis]).H(block)
    return [
        (slices.take(index, axis), maps[(slice(None),) * axis + (index,)])
        for index in range(maps.shape[axis])
    ]


def _signal_kernels(block: Array, kernel: int, threshold: float) -> tuple[Array, float]:
    """An orthonormal basis (*taps, coil, kernel) of the patches of `block`, less their noise."""
    taps = _kernel_shape(block.shape, kernel)
    patches = sliding_window_view(np.moveaxis(block, 0, -1), (*taps, len(block)))
    patches = patches.reshape(-1, math.prod(taps) * len(block)).T
    wide = patches.shape[0] <= patches.shape[1]
    energies, vectors = scipy.linalg.eigh(
        patches @ patches.conj().T if wide else patches.conj().T @ patches, driver="evd"
    )
    wanted = threshold * energies[-1]
    cut = max(wanted, 0)
    basis = vectors[:, energies >= cut]
    if not wide:
        basis = patches @ basis / np.sqrt(energies[energies >= cut])
    return basis.reshape(*taps, len(block), -1), 1.0


def _kernel_shape(block: Shape, kernel: int) -> Shape:
    return tuple(min(kernel, (n + 2) // 3) for n in block[1:])


def _eigenmaps(kernels: Array, reference: Array, shape: Shape) -> tuple[Array, Array]:
    """Each voxel's first eigenvector (*knots, coil) and eigenvalue (*knots), on a coarse grid."""
    lags = _autocorrelation(kernels)
    knots = [min(size, KNOTS_PER_TAP * n) for size, n in zip(shape, kernels.shape, strict=False)]
    first, *others = map(fourier_series, knots, lags.shape)
    chunks = min(knots[0], math.ceil(math.prod(knots) * len(reference) ** 2 / CHUNK_VALUES))
    solved = [
        _first_eigenpair(along_axes([rows, *others], lags), reference)
        for rows in np.array_split(first, chunks)
    ]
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
    return lags.swapaxes(-1, -2) / math.prod(taps)


def _first_eigenpair(matrices: Array, reference: Array) -> tuple[Array, Array]:
    """By the power method. Starting it from `reference` also sets each vector's phase."""
    power = matrices
    for _ in range(SQUARINGS):
        power = power * (1 / np.einsum("...ii", power).real)[..., None, None]
        power = power @ power
    vectors = power @ reference
    vectors /= np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors, np.vecdot(vectors, (matrices @ vectors[..., None])[..., 0]).real


def _interpolate(vectors: Array, margin: Array, maps: Array) -> None:
    """Fill `maps` with unit vectors where `margin` is positive, a coil at a time to save memory."""
    xp, device = namespace(maps), sp.get_device(maps)
    splines = list(map(spline, maps.shape[1:], margin.shape))
    energy = xp.zeros(maps.shape[1:], margin.dtype)
    for coil, coarse in zip(maps, sp.to_device(np.moveaxis(vectors, -1, 0), device), strict=True):
        coil[...] = along_axes(splines, coarse)
        energy += xp.abs(coil) ** 2
    maps *= (along_axes(splines, sp.to_device(margin, device)) >= 0) / xp.sqrt(energy)
