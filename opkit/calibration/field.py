"""Off-resonance and decay, from the images of two echoes."""

import math

import numpy as np
import scipy.ndimage
import sigpy as sp

from opkit.arrays import Array, as_complex, as_finite
from opkit.checks import InputError, check_number, check_shape

DIMMEST_TISSUE = 0.02  # of the brightest


def field_map(first: Array, second: Array, spacing: float, *, smoothing: float = 1.0) -> Array:
    """The field (*image) in Hz, for which `second` = `first` exp(-2 pi i field spacing).

    The air gets a smooth continuation of the tissue's field, within the same range. The phase is
    not unwrapped, so the field must lie within +-1 / (2 spacing).

    Args:
        first, second: The echoes' complex images, (coil, *image).
        spacing: From the first echo to the second, in seconds.
        smoothing: The deviation in voxels of a Gaussian, which weighs them by their energy.

    >>> field_map([[1, 1]], [[-1j, -1j]], spacing=0.0025).round()
    array([100., 100.])
    """
    echoes = _Echoes(first, second, spacing, smoothing)
    return echoes.extended(np.angle(echoes.smooth_product) / (-2 * np.pi * spacing))


def decay_map(first: Array, second: Array, spacing: float, *, smoothing: float = 1.0) -> Array:
    """R2* (*image) in 1/s, not negative, for which |second| = |first| exp(-R2* spacing).

    The arguments and the air are as in `field_map`.

    >>> decay_map([[1, 1]], [[0.9, 0.9]], spacing=0.005).round()
    array([21., 21.])
    """
    echoes = _Echoes(first, second, spacing, smoothing)
    # A total least squares fit. Noise adds to both energies alike, so it does not bias this.
    loss = echoes.smooth(echoes.energies[0] - echoes.energies[1])
    shared = np.maximum(echoes.smooth(np.abs(echoes.product)), np.finfo(float).eps)
    return echoes.extended(np.arcsinh(loss / (2 * shared)) / spacing).clip(min=0)


class _Echoes:
    """What both maps need of two echoes, summed over the coils and on the host."""

    def __init__(self, first: Array, second: Array, spacing: float, smoothing: float) -> None:
        first, second = as_finite("first", first), as_finite("second", second)
        if not 2 <= first.ndim <= 4:
            raise InputError(f"first has shape {first.shape}, expected (coil, *image)")
        check_shape("second", second.shape, first.shape, "that of first")
        check_number("spacing", spacing, 1e-6, 0.1)
        check_number("smoothing", smoothing)
        self.device, self.dtype = sp.get_device(first), as_complex(first[:0]).real.dtype
        self.coils, self.smoothing = len(first), smoothing
        first, second = (as_complex(sp.to_device(echo)) for echo in (first, second))
        scale = np.abs(first).max() or 1
        first, second = first / scale, second / scale
        self.product = np.sum(first.conj() * second, axis=0, dtype=complex)
        if not self.product.any():
            raise InputError("first and second have no signal in common")
        self.energies = [np.sum(np.abs(echo) ** 2, axis=0, dtype=float) for echo in (first, second)]
        self.smooth_product = self.smooth(self.product)

    def smooth(self, image: Array) -> Array:
        return scipy.ndimage.gaussian_filter(image, self.smoothing)

    def extended(self, values: Array) -> Array:
        """`values` in tissue, and elsewhere their mean over the smallest box that has tissue."""
        trust = self._trust()
        filled = np.average(values, weights=trust)
        for level in range(math.ceil(math.log2(max(values.shape))), 0, -1):
            side = 2**level + 1
            prior = 1 / math.prod(min(side, size) for size in values.shape)  # one voxel's worth
            filled = (_tent(trust * values, side) + prior * filled) / (_tent(trust, side) + prior)
        result = trust * values + (1 - trust) * filled
        return sp.to_device(result.astype(self.dtype), self.device)

    def _trust(self) -> Array:
        """From 0 in the air to 1 in tissue."""
        signal = np.abs(self.smooth_product)
        # Noise is what the echoes do not share, among coils or among neighbouring voxels.
        noise = np.median(self.smooth(np.sqrt(self.energies[0] * self.energies[1])) - signal)
        by_chance = 2 * noise * (self.coils**-0.5 + 1 / self.coils)  # few coils: a longer tail
        level = max(by_chance, DIMMEST_TISSUE**2 * signal.max())
        odds = (signal / level) ** 6
        return odds / (1 + odds)


def _tent(image: Array, side: int) -> Array:
    """A box filter, twice: its cost does not grow with its size."""
    return scipy.ndimage.uniform_filter(scipy.ndimage.uniform_filter(image, side), side)
