"""What a low-field scanner does to k-space, and changes that vary a training slice."""

import numpy as np
import sigpy as sp

from opkit.arrays import Array, cis

MAX_SHIFT = 0.04  # of the field of view


def add_noise(kspace: Array, snr_db: float, rng: np.random.Generator) -> Array:
    """Complex Gaussian noise of variance mean|k|^2 / 10^(snr_db / 10) on each (coil, h, w)."""
    power = np.mean(np.abs(kspace).astype(float) ** 2, axis=(-3, -2, -1), keepdims=True)
    deviation = np.sqrt(power / 10 ** (snr_db / 10) / 2).astype(np.float32)
    noise = rng.standard_normal((*kspace.shape, 2), np.float32).view(np.complex64)[..., 0]
    return kspace + deviation * noise


def crop_or_pad(images: Array, shape: tuple[int, int]) -> Array:
    """The last two axes as `shape`, with the centre N // 2 kept in place."""
    resized: Array = sp.resize(images, (*images.shape[:-2], *shape))
    return resized


def smooth_phase(shape: tuple[int, int], rng: np.random.Generator) -> Array:
    """(h, w): exp(i phi) for a random quadratic phi, from nearly flat to a few radians."""
    x, y = np.meshgrid(*(np.linspace(-1, 1, size) for size in shape), indexing="ij")
    terms = np.stack([x, y, x * y, x**2, y**2], axis=-1)
    angle = terms @ rng.normal(size=5) * rng.uniform(0, 1.5) + rng.uniform(-np.pi, np.pi)
    return cis(angle.astype(np.float32))


def reorient(arrays: list[Array], rng: np.random.Generator) -> list[Array]:
    """One random flip, transposition and small shift, for all of these square images."""
    flips = tuple(axis for axis in (-2, -1) if rng.random() < 0.5)
    other_axis = rng.choice([-2, -1])
    shift = (rng.uniform(-MAX_SHIFT, MAX_SHIFT, 2) * arrays[0].shape[-1]).round().astype(int)
    return [np.roll(np.flip(a, flips).swapaxes(-1, other_axis), shift, (-2, -1)) for a in arrays]


def contrast_gain(magnitudes: Array, rng: np.random.Generator) -> Array:
    """What to multiply `magnitudes` (contrast, h, w) by, to give each a random gamma."""
    peak = magnitudes.max(axis=(-2, -1), keepdims=True)
    relative = np.maximum(magnitudes / np.where(peak > 0, peak, 1), 0.05)
    return relative ** rng.uniform(-0.3, 0.3, peak.shape).astype(np.float32)
