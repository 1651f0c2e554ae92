"""Cartesian sampling patterns."""

import numpy as np

from opkit.arrays import Array
from opkit.checks import InputError, check_choice, check_count, check_number

PATTERNS = ("gaussian", "uniform", "regular")
GAUSSIAN_WIDTH = 1 / 4  # the density's standard deviation, as a fraction of the lines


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
