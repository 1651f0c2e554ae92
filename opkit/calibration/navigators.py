"""The phase that motion leaves in each shot, from navigator images."""

from collections.abc import Sequence

import sigpy as sp

from opkit.arrays import Array, as_complex, as_finite, cis, namespace
from opkit.calibration.resampling import along_axes, fourier_series, hann
from opkit.checks import InputError, Shape, as_shape


def shot_phases(navigators: Array, shape: Sequence[int] | None = None) -> Array:
    """Each shot's smooth phase (shot, *shape) in radians, as `Sense(shot_phase=)` takes it.

    It is relative to the shots' common image: their mean, once each is turned to match the
    strongest. A plain mean would vanish wherever their phases cancel.

    Args:
        navigators: One repetition's coil images, (shot, coil, *low).
        shape: The image's shape, over the same field of view. The default is `low`.

    >>> shot_phases([[[2, 2]], [[1j, 1j]]]).round(2) + 0
    array([[0.  , 0.  ],
           [1.57, 1.57]])
    """
    navigators = as_complex(as_finite("navigators", navigators))
    if not 3 <= navigators.ndim <= 5:
        raise InputError(f"navigators has shape {navigators.shape}, expected (shot, coil, *low)")
    xp, low = namespace(navigators), navigators.shape[2:]
    shape = low if shape is None else as_shape("shape", shape)
    if len(shape) != len(low):
        raise InputError(f"shape is {shape}, expected {len(low)} axes, as in navigators")
    with sp.get_device(navigators):
        if not navigators.any():
            raise InputError("navigators is all zero")
        if len(navigators) == 1:
            return xp.zeros((1, *shape), navigators.real.dtype)
        shots = navigators / xp.abs(navigators).max()
        strongest = shots[xp.linalg.norm(shots.reshape(len(shots), -1), axis=1).argmax()]
        common = sum(shot * cis(-_relative_phase(shot, strongest, low)) for shot in shots)
        return xp.stack([_relative_phase(shot, common, shape) for shot in shots])


def _relative_phase(shot: Array, reference: Array, shape: Shape) -> Array:
    """Of two sets of coil images. Smoothing their product weighs each voxel by its energy."""
    product = (shot * reference.conj()).sum(axis=0)
    return namespace(shot).angle(along_axes(list(map(_smoothing, shape, product.shape)), product))


def _smoothing(size: int, low: int) -> Array:
    """(size, low): Fourier interpolation through a Hann window."""
    terms = low | 1  # an odd number, so that a real image stays real
    return fourier_series(size, terms) * hann(terms) @ fourier_series(low, terms).conj().T / low
