"""The error for bad input, and the checks that need no array library."""

import math
from collections.abc import Collection, Iterable, Sequence
from numbers import Integral, Real
from typing import Any

Shape = tuple[int, ...]


class InputError(ValueError):
    """An argument or a file is wrong. The message is one line that names the cause."""


def check_shape(name: str, shape: Sequence[int], expected: Sequence[int], axes: str = "") -> None:
    if tuple(shape) != tuple(expected):
        meaning = f" = {axes}" if axes else ""
        raise InputError(f"{name} has shape {tuple(shape)}, expected {tuple(expected)}{meaning}")


def check_broadcasts(name: str, shape: Sequence[int], target: Sequence[int]) -> None:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(size not in (1, wanted) for size, wanted in pairs):
        raise InputError(
            f"{name} has shape {tuple(shape)}, expected one that broadcasts to {tuple(target)}"
        )


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}, expected one of {', '.join(map(str, choices))}")


def check_count(name: str, value: Any, minimum: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise InputError(f"{name} is {value!r}, expected an integer of at least {minimum}")


def check_number(name: str, value: Any, low: float = 0, high: float = math.inf) -> None:
    if not (isinstance(value, Real) and math.isfinite(value) and low <= float(value) <= high):
        bounds = f"of at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        raise InputError(f"{name} is {value!r}, expected a finite number {bounds}")


def check_tol(tol: float) -> None:
    check_number("tol", tol, 1e-8, 0.1)


def as_shape(name: str, shape: Any) -> Shape:
    sizes = tuple(shape) if isinstance(shape, Iterable) else ()
    if not sizes or not all(isinstance(size, Integral) and int(size) > 0 for size in sizes):
        raise InputError(f"{name} is {shape!r}, expected a sequence of positive integers")
    return tuple(map(int, sizes))


def as_axes(axes: int | Iterable[int] | None, ndim: int) -> Shape:
    """Non-negative axis numbers; None means all."""
    axes = range(ndim) if axes is None else axes
    chosen = tuple(axes) if isinstance(axes, Iterable) else (axes,)
    valid = {axis % ndim for axis in chosen if -ndim <= axis < ndim}
    if not chosen or len(valid) != len(chosen):
        raise InputError(f"axes is {chosen}, expected distinct axes of a {ndim}-D array")
    return tuple(axis % ndim for axis in chosen)
