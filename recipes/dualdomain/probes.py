"""Tests of what one contrast does to the other: misalignment, and a lesion that only one shows."""

from collections.abc import Callable

import numpy as np
import scipy.ndimage

from opkit.arrays import Array, cis
from opkit.linops.fourier import FFT
from opkit.nets.kspace import PLANE
from opkit.recipes.dualdomain.samples import Sample

LESION_COLUMNS = ("T2 lesion kept", "T2 lesion in T1", "T1 lesion kept", "T1 lesion in T2")
LESION_CHANGE = (-0.5, 0.5)  # of the tissue's signal: dark in T1, bright in T2
TISSUE = 0.15  # of the peak, in both contrasts


def shifted(sample: Sample, pixels: int, axis: int) -> Sample:
    """With T1 and its reference moved along `axis`, and T2 where it was."""
    measured, kspace, image = (array.copy() for array in sample)
    size = image.shape[axis]
    ramp = cis(-2 * np.pi * pixels * (np.arange(size) - size // 2) / size)
    for spectra in measured, kspace:
        spectra[0] *= ramp if axis == -1 else ramp[:, None]
    image[0] = np.roll(image[0], pixels, axis)
    return Sample(measured, kspace, image)


def lesion_site(image: Array, radius: int, rng: np.random.Generator) -> Array | None:
    """(h, w): a random disc that lies within tissue, if there is room for one."""
    tissue = (image > TISSUE * image.max(axis=PLANE, keepdims=True)).all(axis=0)
    centres = np.argwhere(scipy.ndimage.distance_transform_edt(np.pad(tissue, 1)) > radius) - 1
    if not len(centres):
        return None
    offsets = np.indices(tissue.shape) - rng.choice(centres)[:, None, None]
    return np.hypot(*offsets) <= radius


def with_lesion(sample: Sample, contrast: int, site: Array) -> Sample:
    """The lesion is in that contrast alone. The noise and the mask stay the same."""
    measured, kspace, image = (array.copy() for array in sample)
    fft, change = FFT(kspace.shape[1:], PLANE), np.float32(LESION_CHANGE[contrast]) * site
    added = fft(fft.H(kspace[contrast]) * change)
    measured[contrast] += added * (measured[contrast] != 0)
    kspace[contrast] += added
    image[contrast] *= 1 + change
    return Sample(measured, kspace, image)


def lesion_responses(
    run: Callable[[Sample], dict[str, Array]],
    sample: Sample,
    healthy: dict[str, Array],
    site: Array,
) -> dict[str, list[float]]:
    """`LESION_COLUMNS` by method: how much the site changes, over what a lesion there does."""
    full = sample.image[:, site].mean(axis=1) * LESION_CHANGE
    responses: dict[str, list[float]] = {name: [] for name in healthy}
    for contrast in 1, 0:
        for name, images in run(with_lesion(sample, contrast, site)).items():
            shares = (images - healthy[name])[:, site].mean(axis=1) / full
            responses[name] += [shares[contrast], shares[1 - contrast]]
    return responses
