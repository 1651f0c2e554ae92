"""Coil maps by ESPIRiT (Uecker et al., MRM 71:990, 2014)."""

import math
from collections.abc import Sequence

import numpy as np
import scipy.ndimage
import sigpy as sp

from opkit import threads
from opkit.arrays import Array, as_complex, as_finite, namespace
from opkit.calibration.coils import compression_matrix
from opkit.calibration.eigenmaps import eigenmaps
from opkit.calibration.patches import PatchSpace
from opkit.calibration.region import MIN_WIDTH, calibration_region
from opkit.calibration.resampling import along_axes, fourier_series, hann, spline
from opkit.checks import InputError, Shape, as_shape, check_count, check_number
from opkit.linops.fourier import FFT

THIN_SLAB = 12  # fewer partitions are too few for a kernel to slide along
KNOTS_PER_TAP = 8
MIN_THRESHOLD = 1e-6  # less is rounding error in single precision
DIMMEST_TISSUE = 0.01  # of the brightest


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
        threshold: Keep the kernels with this fraction of the strongest one's energy. Weaker
            ones are added if dim tissue needs them, and those that are noise are dropped.
        crop: Zero the maps where the eigenvalue, 1 in tissue, is less. If noise is strong enough
            to hide tissue from the kernels, nothing is cropped.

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
    check_number("threshold", threshold, MIN_THRESHOLD, 1)
    check_number("crop", crop, high=1)
    with sp.get_device(kspace), threads.serial_blas():
        maps = namespace(kspace).ones((len(kspace), *shape), kspace.dtype)
        if len(kspace) > 1:
            block = sp.to_device(kspace[:, *calibration_region(kspace, width)])
            reference = compression_matrix(block, 1)[0].conj()
            for part, out in _slices(block, maps):
                coarse = _coarse_maps(part, reference, out.shape[1:], kernel, threshold, crop)
                _interpolate(*coarse, out)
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


def _coarse_maps(
    block: Array, reference: Array, shape: Shape, kernel: int, threshold: float, crop: float
) -> tuple[Array, Array]:
    """The maps (*knots, coil), and a margin (*knots) that is negative where they are cropped."""
    if not block.any():
        return reference.reshape(*[1] * len(shape), -1), -np.ones([1] * len(shape))
    block = block / np.abs(block).max()
    space = PatchSpace(block, kernel)
    knots = tuple(min(size, KNOTS_PER_TAP * n) for size, n in zip(shape, space.taps, strict=True))
    tissue = _visible_tissue(block, knots, space.noise_variance)
    floor = max(space.noise_floor, MIN_THRESHOLD)
    while threshold >= floor:
        vectors, values = eigenmaps(space.kernels(threshold), reference, knots)
        if (values[tissue] >= (1 + crop) / 2).all():  # with room for its rim
            return vectors, values - crop
        threshold /= 10
    # Tissue whose kernels are lost in the noise looks like air, so nothing is cropped.
    return eigenmaps(space.kernels(floor), reference, knots)[0], np.ones(knots)


def _visible_tissue(block: Array, knots: Shape, noise_variance: float) -> Array:
    """(*knots): where the image of `block` is more than noise, ringing or a neighbour's blur."""
    coils, *region = block.shape
    transforms = [fourier_series(m, n) * hann(n) for m, n in zip(knots, region, strict=True)]
    energy = sum(np.abs(along_axes(transforms, coil)) ** 2 for coil in block)
    noise = noise_variance * math.prod(np.sum(hann(size) ** 2) for size in region)
    blur = 2 * np.ceil(2 * np.divide(knots, region)).astype(int) + 1
    return (
        (energy > noise * (coils + 6 * coils**0.5))  # its mean, and six deviations
        & (energy > DIMMEST_TISSUE**2 * np.max(energy))
        & (energy > scipy.ndimage.maximum_filter(energy, blur, mode="wrap") / 4)
    )


def _interpolate(vectors: Array, margin: Array, maps: Array) -> None:
    """Fill `maps` with unit vectors where `margin` is positive, a coil at a time to save memory."""
    xp, device = namespace(maps), sp.get_device(maps)
    splines = list(map(spline, maps.shape[1:], margin.shape))
    energy = xp.zeros(maps.shape[1:], margin.dtype)
    for coil, coarse in zip(maps, sp.to_device(np.moveaxis(vectors, -1, 0), device), strict=True):
        coil[...] = along_axes(splines, coarse)
        energy += xp.abs(coil) ** 2
    maps *= (along_axes(splines, sp.to_device(margin, device)) >= 0) / xp.sqrt(energy)
