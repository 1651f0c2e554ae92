"""A head with shear waves in it, and the scanner's imperfections. All are (N, N) maps."""

from collections.abc import Sequence

import numpy as np

from opkit.arrays import Array, cis

# Nested ellipses: centre and half-axes in fields of view, and tilt in degrees.
HEAD = (
    ((0.0, 0.0), (0.44, 0.36), 0),  # scalp
    ((0.0, 0.0), (0.41, 0.33), 0),  # skull
    ((0.0, 0.0), (0.38, 0.30), 0),  # grey matter
    ((0.0, 0.0), (0.31, 0.23), 0),  # white matter
    ((-0.03, -0.06), (0.14, 0.035), 12),  # ventricles
    ((-0.03, 0.06), (0.14, 0.035), -12),
    ((0.19, 0.09), (0.05, 0.05), 0),  # a lesion
)
# The intensity that each adds.
T1_STEPS = (1.0, -0.9, 0.45, 0.25, -0.6, -0.6, -0.3)
T2_STEPS = (0.9, -0.75, 0.65, -0.2, 0.4, 0.4, 0.25)
BRAIN = HEAD[2][1]
EDGE_VOXELS = 0.8  # sharper edges would reach the corners of k-space, which spirals miss
DIRECTIONS = 3
WAVE_RADIANS = 0.6
FIELD_RANGE_HZ = (-60.0, 140.0)


def head(size: int, height: float = 0.0, steps: Sequence[float] = T2_STEPS) -> Array:
    """The magnitude. `height`, from -1 to 1, moves the slice away from the widest part."""
    x, y = _positions(size) / np.sqrt(1 - (0.6 * height) ** 2)
    image = np.zeros((size, size))
    for intensity, ((x0, y0), (a, b), tilt) in zip(steps, HEAD, strict=True):
        offset = (x - x0 + 1j * (y - y0)) * np.exp(-1j * np.radians(tilt))
        inside = (1 - np.hypot(offset.real / a, offset.imag / b)) * min(a, b) * size
        image += intensity * (1 + np.tanh(inside / EDGE_VOXELS)) / 2
    return image


def t1_and_t2(size: int) -> Array:
    """(contrast, N, N)"""
    return np.stack([head(size, steps=T1_STEPS), head(size, steps=T2_STEPS)])


def wave_phase(size: int, repetitions: int, height: float = 0.0) -> Array:
    """(rep, N, N), in radians: shear waves that travel inward from the skull.

    Repetitions step through two gradient polarities, then three directions, then phase offsets.
    """
    x, y = _positions(size) / np.sqrt(1 - (0.6 * height) ** 2)
    radius = np.hypot(x / BRAIN[0], y / BRAIN[1])
    angle = np.arctan2(y, x)
    envelope = np.clip(8 * (1 - radius), 0, 1) * np.tanh(4 * radius)
    rep = np.arange(repetitions)[:, None, None]
    polarity, direction, offset = (-1) ** rep, rep // 2 % DIRECTIONS, rep // (2 * DIRECTIONS)
    # Two modes, rings and a pair of spiral arms, which each direction sees in its own mixture.
    tilt = np.pi * direction / DIRECTIONS
    rings, arms = cis(2 * np.pi * 2.5 * radius), cis(2 * np.pi * 2 * radius + 2 * angle + height)
    cycle = cis(2 * np.pi * offset / (offset.max() + 1))
    motion = (np.cos(tilt) * rings + np.sin(tilt) * arms) * cycle
    return WAVE_RADIANS * polarity * envelope * motion.real


def coil_maps(size: int, coils: int) -> Array:
    """(coil, N, N): a ring of loops, scaled to a root sum of squares of 1."""
    x, y = _positions(size)
    loops = 0.75 * cis(2 * np.pi * np.arange(coils) / coils)[:, None, None]
    offset = x + 1j * y - loops
    maps = offset / np.abs(offset) ** 3
    return maps / np.linalg.norm(maps, axis=0)


def field_map(size: int) -> Array:
    """In Hz, from -60 to 140: a poor shim, and a peak above the sinuses."""
    x, y = _positions(size)
    field = 0.35 * y - 0.6 * (x**2 - y**2) + np.exp(-((x + 0.3) ** 2 + y**2) / 0.02)
    return np.interp(field, (field.min(), field.max()), FIELD_RANGE_HZ)


def shot_phases(size: int, shots: int, rng: np.random.Generator) -> Array:
    """(shot, N, N), in radians: the smooth phase that bulk motion leaves in each shot."""
    x, y = _positions(size)
    terms = np.stack([np.ones_like(x), 2 * x, 2 * y, 2 * x * y])
    return np.tensordot(rng.uniform(-1.5, 1.5, (shots, len(terms))), terms, axes=1)


def _positions(size: int) -> Array:
    return (np.indices((size, size)) - size // 2) / size
