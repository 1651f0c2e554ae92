"""Where Cartesian k-space is fully sampled around its echo peak."""

import itertools
import math

import numpy as np
import scipy.ndimage
import sigpy as sp
from numpy.lib.stride_tricks import sliding_window_view

from opkit.arrays import Array
from opkit.checks import InputError

Region = tuple[slice, ...]
MIN_WIDTH = 6


def calibration_region(kspace: Array, width: int) -> Region:
    """The slices of the largest block of `kspace` (coil, *grid) that holds the peak and no gap.

    It is the largest such cube, with at most `width` a side, and then as much longer as the
    samples allow.

    >>> calibration_region(np.array([[1, 0, 1, 1, 2, 9, 2, 1, 0]]), width=24)
    (slice(2, 8, None),)
    """
    with sp.get_device(kspace):
        magnitude = sp.to_device(sum(abs(coil) for coil in kspace))
    sampled = magnitude > 0
    if not sampled.any():
        raise InputError("kspace is all zero")
    # The echo is broad, unlike a spike or the luckiest sample of noise.
    smooth = scipy.ndimage.uniform_filter(magnitude, 3, mode="constant")
    peak = np.array(np.unravel_index(np.argmax(smooth * sampled), sampled.shape))
    region = _lengthened(_largest_cube(sampled, peak, width), sampled, width)
    found = sampled[region].shape
    needed = tuple(min(MIN_WIDTH, math.ceil(2 * size / 3)) for size in sampled.shape)
    if np.less(found, needed).any():
        raise InputError(
            f"kspace has no fully sampled centre: the block around its peak is {found}, "
            f"expected at least {needed}"
        )
    return region


def _largest_cube(sampled: Array, peak: Array, width: int) -> Region:
    for side in range(min(width, max(sampled.shape)), 0, -1):
        sides = np.minimum(side, sampled.shape)
        first = np.maximum(peak - sides + 1, 0)
        fits = sampled[tuple(map(slice, first, peak + sides))]
        for axis, length in enumerate(sides):
            fits = sliding_window_view(fits, length, axis).all(axis=-1)
        if fits.any():
            break
    corners = np.argwhere(fits) + first
    corner = corners[np.abs(corners + sides // 2 - peak).sum(axis=1).argmin()]
    return tuple(map(slice, corner.tolist(), (corner + sides).tolist()))


def _lengthened(region: Region, sampled: Array, width: int) -> Region:
    """Move each face outward in turn, for as long as it meets no gap."""
    for _, axis, (down, up) in itertools.product(
        range(min(width, max(sampled.shape))), range(sampled.ndim), [(1, 0), (0, 1)]
    ):
        start, stop = max(region[axis].start - down, 0), region[axis].stop + up
        longer = (*region[:axis], slice(start, stop), *region[axis + 1 :])
        if stop <= min(start + width, sampled.shape[axis]) and sampled[longer].all():
            region = longer
    return region
