"""Trajectories, as (shot, sample, ndim) in cycles/FOV.

Spirals and spokes fill the ellipse that touches the edges of k-space, and their acceleration is
that of the image's longer axis. A `seed` turns them by a random angle, the same in each repetition.
"""

import math
from collections.abc import Sequence

import numpy as np

from opkit.arrays import Array, as_finite, cis
from opkit.checks import InputError, Shape, as_shape, check_count, check_number, check_shape

GOLDEN_TURN = (3 - 5**0.5) / 2
READOUT_STEP = 0.5  # cycles/FOV: twofold oversampling


def spiral(size: int, arms: float, samples: int, turns: Array) -> Array:
    """Arms of an Archimedean spiral, (*turns.shape, sample, 2) in cycles/FOV.

    `turns` rotates each arm, in whole turns. `arms` of them, evenly rotated, sample a
    `size` x `size` image fully.
    """
    radius = _spiral_radius(size, samples)
    k = radius * cis(2 * np.pi * (radius / arms + np.asarray(turns)[..., None]))
    return np.stack([k.real, k.imag], axis=-1)


def spiral_interleaves(
    shape: Sequence[int],
    shots: int,
    acceleration: float = 1,
    *,
    repetition: int = 0,
    seed: int | None = None,
) -> Array:
    """`shots` evenly rotated arms, whose windings lie `acceleration` cycles/FOV apart.

    Each repetition is turned into the gaps that the earlier ones left.

    >>> spiral_interleaves((64, 64), shots=4, acceleration=2).shape
    (4, 887, 2)
    """
    shape = as_sizes(shape, "x", "y")
    size = max(shape)
    check_count("shots", shots)
    check_number("acceleration", acceleration, 1, size)
    check_count("repetition", repetition, minimum=0)
    arms = shots * acceleration
    radius = _spiral_radius(size, 1000)
    speed = np.gradient(radius) * np.hypot(1, 2 * np.pi * radius / arms) * (len(radius) - 1)
    samples = math.ceil(speed.max() / READOUT_STEP) + 1
    turns = (np.arange(shots) + repetition * GOLDEN_TURN % 1) / shots + _random_turn(seed)
    return spiral(size, arms, samples, turns) * np.divide(shape, size)


def radial(
    shape: Sequence[int],
    acceleration: float = 1,
    *,
    golden: bool = False,
    repetition: int = 0,
    seed: int | None = None,
) -> Array:
    """round(pi / 2 * max(shape) / acceleration) spokes through the centre.

    They are evenly spaced, and each repetition's fall between the earlier ones. With `golden`,
    each is 111.25 degrees on from the last, and a repetition continues where the previous ended.

    >>> radial((64, 64), acceleration=4, golden=True).shape
    (25, 128, 2)
    """
    shape = as_sizes(shape, "x", "y")
    full = math.pi / 2 * max(shape)
    check_number("acceleration", acceleration, 1, full)
    check_count("repetition", repetition, minimum=0)
    spokes, samples = round(full / acceleration), round(max(shape) / READOUT_STEP)
    if golden:
        half_turns = (np.arange(spokes) + repetition * spokes) * (1 - GOLDEN_TURN)
    else:
        half_turns = (np.arange(spokes) + repetition * GOLDEN_TURN % 1) / spokes
    directions = cis(np.pi * half_turns + 2 * np.pi * _random_turn(seed))
    return _scaled(np.outer(directions, np.arange(samples) / samples - 0.5), shape)


def epi(
    shape: Sequence[int],
    shots: int = 1,
    acceleration: float = 1,
    *,
    echo_spacing: float = 5e-4,
    repetition: int = 0,
) -> tuple[Array, Array]:
    """Interleaved EPI: the trajectory, and its times (shot, sample) in seconds from 0.

    Lines run back and forth along x, `acceleration` apart in y, and each repetition moves them by
    one. Shots are delayed in turn, so that time grows evenly from line to line of k-space.

    >>> coord, times = epi((64, 48), shots=2, acceleration=3)
    >>> coord.shape, times.shape
    ((2, 512, 2), (2, 512))
    """
    readout, full = as_sizes(shape, "x", "y")
    check_count("shots", shots)
    check_number("acceleration", acceleration, 1, full)
    check_number("echo_spacing", echo_spacing, 0, 0.1)
    check_count("repetition", repetition, minimum=0)
    lines = round(full / acceleration)
    if lines % shots:
        raise InputError(
            f"shots is {shots}, expected a divisor of the {lines} lines that acceleration "
            f"{acceleration:g} leaves of {full}"
        )
    shot, echo, sample = np.indices((shots, lines // shots, readout)).reshape(3, shots, -1)
    line = echo * shots + shot
    kx = np.where(echo % 2, readout - 1 - sample, sample) - readout // 2
    ky = (line - lines // 2) * acceleration + repetition % acceleration
    return np.stack([kx, ky], -1, dtype=float), (line / shots + sample / readout) * echo_spacing


def stack(coord: Array, shape: Sequence[int], mask: Array = None, *, turn: float = 0) -> Array:
    """A 2-D trajectory in each partition of a (z, x, y) image. Shots go partition by partition.

    Args:
        coord: (shot, sample, 2).
        shape: (z, x, y).
        mask: (z,), the partitions to sample. The default is all.
        turn: The rotation from one sampled partition to the next, in whole turns.

    >>> stack(radial((16, 16)), (4, 16, 16), [True, False, True, False]).shape
    (50, 32, 3)
    """
    depth, *plane = as_sizes(shape, "z", "x", "y")
    coord = as_finite("coord", coord, real=True)
    if coord.ndim != 3 or coord.shape[-1] != 2:
        raise InputError(f"coord has shape {coord.shape}, expected (shot, sample, 2)")
    mask = np.ones(depth) if mask is None else as_finite("mask", mask, real=True)
    check_shape("mask", mask.shape, (depth,), "(z,)")
    if not mask.any():
        raise InputError("mask is all False, expected at least one partition")
    check_number("turn", turn, -1, 1)
    kz = np.flatnonzero(mask) - depth // 2
    # Turned as fractions of each axis, so that an ellipse stays within its k-space.
    rotations = cis(2 * np.pi * turn * np.arange(len(kz)))
    stacked = np.empty((len(kz), *coord.shape[:-1], 3))
    stacked[..., 0] = kz[:, None, None]
    stacked[..., 1:] = _scaled(rotations[:, None, None] * (coord / plane @ [1, 1j]), plane)
    return stacked.reshape(-1, *stacked.shape[2:])


def as_sizes(shape: Sequence[int], *axes: str) -> Shape:
    sizes = as_shape("shape", shape)
    if len(sizes) != len(axes):
        raise InputError(f"shape is {sizes}, expected ({', '.join(axes)})")
    return sizes


def _spiral_radius(size: int, samples: int) -> Array:
    progress = np.linspace(0, 1, samples)
    # Slew-limited at the centre, at constant speed further out.
    return progress / np.sqrt(0.1 + 0.9 * progress) * size / 2


def _scaled(k: Array, shape: Sequence[int]) -> Array:
    """From x + iy in cycles per voxel to (..., 2) in cycles/FOV."""
    return np.stack([k.real, k.imag], axis=-1) * shape


def _random_turn(seed: int | None) -> float:
    if seed is None:
        return 0
    check_count("seed", seed, minimum=0)
    return np.random.default_rng(seed).random()
