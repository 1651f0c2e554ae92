"""Spirals."""

import numpy as np

from opkit.arrays import Array, cis

GOLDEN_TURN = (3 - 5**0.5) / 2


def spiral(size: int, arms: int, samples: int, turns: Array) -> Array:
    """Arms of an Archimedean spiral, (*turns.shape, sample, 2) in cycles/FOV.

    `turns` rotates each arm, in whole turns. `arms` of them, evenly rotated, sample a
    `size` x `size` image fully.
    """
    progress = np.linspace(0, 1, samples)
    # Slew-limited at the centre, at constant speed further out.
    radius = progress / np.sqrt(0.1 + 0.9 * progress) * size / 2
    k = radius * cis(2 * np.pi * (radius / arms + np.asarray(turns)[..., None]))
    return np.stack([k.real, k.imag], axis=-1)
