"""Cartesian sampling patterns."""

import math
from collections.abc import Sequence
from numbers import Integral

import numpy as np
from scipy.ndimage import distance_transform_edt

from opkit.arrays import Array
from opkit.checks import InputError, Shape, check_choice, check_count, check_number
from opkit.simulation.trajectory import as_sizes

PATTERNS = ("gaussian", "uniform", "regular")
GAUSSIAN_WIDTH = 1 / 4  # the density's standard deviation, as a fraction of the lines
MAX_FALLOFF = 100
RADIUS_DECAY = 0.95  # from one round of darts to the next


def line_mask(
    lines: int,
    acceleration: float,
    centre: float,
    pattern: str = "gaussian",
    seed: int | np.random.Generator = 0,
) -> Array:
    """(lines,), with round(lines / acceleration) sampled, counting the central `centre` of them.

    >>> line_mask(12, 2, centre=0.25, pattern="regular").astype(int)
    array([0, 1, 0, 0, 1, 1, 1, 1, 0, 0, 1, 0])
    """
    check_count("lines", lines)
    check_number("acceleration", acceleration, 1, lines)
    check_number("centre", centre, 0, 1)
    check_choice("pattern", pattern, PATTERNS)
    budget, central = round(lines / acceleration), round(lines * centre)
    if central > budget:
        raise InputError(
            f"a centre of {centre:.0%} takes {central} lines, but acceleration {acceleration:g} "
            f"allows only {budget} of {lines}"
        )
    mask = np.zeros(lines, bool)
    first = lines // 2 - central // 2
    mask[first : first + central] = True
    others, count = np.flatnonzero(~mask), budget - central
    if count and pattern == "regular":
        mask[others[((np.arange(count) + 0.5) * len(others) / count).astype(int)]] = True
    elif count:
        spread = GAUSSIAN_WIDTH * lines if pattern == "gaussian" else np.inf
        density = np.exp(-(((others - lines // 2) / spread) ** 2) / 2)
        chosen = np.random.default_rng(seed).choice(others, count, False, density / density.sum())
        mask[chosen] = True
    return mask


def lattice_mask(lines: int, acceleration: float, *, repetition: int = 0) -> Array:
    """(lines,), with round(lines / acceleration) evenly spaced through the centre of k-space.

    Each repetition moves them by one line. A line that passes the edge wraps around.

    >>> lattice_mask(12, 3).astype(int)
    array([1, 0, 0, 1, 0, 0, 1, 0, 0, 1, 0, 0])
    """
    check_count("lines", lines)
    check_number("acceleration", acceleration, 1, lines)
    check_count("repetition", repetition, minimum=0)
    count = round(lines / acceleration)
    steps = np.arange(count) - count // 2
    # A whole acceleration keeps its exact spacing, which parallel imaging relies on.
    offsets = steps * lines // count if acceleration % 1 else steps * int(acceleration)
    mask = np.zeros(lines, bool)
    mask[(lines // 2 + offsets + repetition) % lines] = True
    return mask


def poisson_mask(
    shape: Sequence[int],
    acceleration: float,
    calibration: Sequence[int] = (1, 1),
    *,
    falloff: float = 2.0,
    seed: int | np.random.Generator = 0,
) -> Array:
    """A variable-density Poisson disc, with exactly round(size / acceleration) points.

    They include a central block of shape `calibration`. Outside it, no two are closer than the
    smaller of their radii, s (1 + falloff |k|), where |k| is 1 at the edge of each axis. Darts
    are thrown while s shrinks, until the count is reached.

    >>> int(poisson_mask((64, 64), 8, (12, 12), seed=7).sum())
    512
    """
    shape = as_sizes(shape, "x", "y")
    check_number("acceleration", acceleration, 1, math.prod(shape))
    check_number("falloff", falloff, 0, MAX_FALLOFF)
    mask, budget = _central_block(shape, calibration), round(math.prod(shape) / acceleration)
    if mask.sum() > budget:
        raise InputError(
            f"a calibration of {tuple(calibration)} takes {mask.sum()} points, but acceleration "
            f"{acceleration:g} allows only {budget} of {mask.size}"
        )
    x, y = np.ix_(*((np.arange(size) - size // 2) / (size / 2) for size in shape))
    radii = max(shape) * (1 + falloff * np.hypot(x, y))
    clearance = distance_transform_edt(~mask) if mask.any() else np.full(shape, np.inf)
    rng = np.random.default_rng(seed)
    # Once no radius exceeds 1, every free point is taken: this always ends.
    while missing := budget - int((clearance == 0).sum()):
        _throw_darts(clearance, radii, missing, rng)
        radii *= RADIUS_DECAY
    return clearance == 0


def _central_block(shape: Shape, block: Sequence[int]) -> Array:
    if np.shape(block) != (2,) or not all(
        isinstance(width, Integral) and 0 <= int(width) <= size
        for width, size in zip(block, shape, strict=True)
    ):
        raise InputError(f"calibration is {block!r}, expected two sizes within {shape}")
    mask = np.zeros(shape, bool)
    x, y = (size // 2 - width // 2 for size, width in zip(shape, block, strict=True))
    mask[x : x + block[0], y : y + block[1]] = True
    return mask


def _throw_darts(clearance: Array, radii: Array, most: int, rng: np.random.Generator) -> None:
    """Take up to `most` points that have room, and update each point's distance to the nearest."""
    reach = min(math.ceil(radii.max()), max(radii.shape))
    offsets = np.arange(-reach, reach + 1)
    cone = np.hypot(offsets[:, None], offsets)
    for x, y in rng.permutation(np.argwhere(clearance >= radii)).tolist():
        if most and clearance[x, y] >= radii[x, y]:
            near = clearance[max(x - reach, 0) : x + reach + 1, max(y - reach, 0) : y + reach + 1]
            distances = cone[max(reach - x, 0) :, max(reach - y, 0) :]
            np.minimum(near, distances[: len(near), : near.shape[1]], out=near)
            most -= 1
