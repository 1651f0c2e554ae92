"""The DFT of a few values, as straight-line arithmetic."""

import cmath
import math
from typing import Any


def small_dft(x: list[Any]) -> list[Any]:
    """For values of any type that adds and scales."""
    n = len(x)
    if n == 2:
        return [x[0] + x[1], x[0] - x[1]]
    factor = next(p for p in range(2, n + 1) if n % p == 0)
    if factor < n:
        parts = [small_dft(x[j::factor]) for j in range(factor)]
        columns = [
            small_dft([part[k] * _root(j * k, n) for j, part in enumerate(parts)])
            for k in range(n // factor)
        ]
        return [column[j] for j in range(factor) for column in columns]

    # An odd prime: outputs k and n - k share their sums.
    pairs = range(1, n // 2 + 1)
    sums, differences = [x[j] + x[-j] for j in pairs], [(x[j] - x[-j]) * 1j for j in pairs]
    y = [sum(sums, x[0])] * n
    for k in pairs:
        even = sum((s * _root(j * k, n).real for j, s in enumerate(sums, 1)), x[0])
        first, *rest = (d * _root(j * k, n).imag for j, d in enumerate(differences, 1))
        odd = sum(rest, first)
        y[k], y[-k] = even + odd, even - odd
    return y


def _root(power: int, n: int) -> complex:
    quarters, remainder = divmod(4 * power, n)
    return cmath.exp(-2j * math.pi * power / n) if remainder else (1, -1j, -1, 1j)[quarters % 4]
