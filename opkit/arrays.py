"""Arrays on either device, and the constants that operators keep."""

import functools
import weakref
from collections.abc import Callable, Hashable
from typing import Any, ParamSpec, TypeAlias, TypeVar

import numpy as np
import sigpy as sp
import xxhash

from opkit.checks import InputError

Array: TypeAlias = Any  # NumPy or CuPy, which share no static type
P = ParamSpec("P")
T = TypeVar("T")


def namespace(array: Array) -> Any:
    """The `numpy` or `cupy` module, whichever holds `array`."""
    return sp.get_array_module(array)


def on_cpu(array: Array) -> bool:
    return namespace(array) is np


def as_complex(array: Array) -> Array:
    """`array` as complex128 if it has double precision, else as complex64."""
    double = np.result_type(array.dtype, np.complex64).itemsize > 8
    return array.astype(np.complex128 if double else np.complex64, copy=False)


def as_finite(name: str, value: Any, *, real: bool = False) -> Array:
    """`value` as a non-empty array of finite numbers, on its own device."""
    array = _as_numbers(name, value, real)
    _check_finite(name, _is_finite(array))
    return array


def _as_numbers(name: str, value: Any, real: bool) -> Array:
    xp = namespace(value)
    try:
        with sp.get_device(value):
            array = xp.asarray(value)
    except ValueError as error:
        raise InputError(f"{name} is not a rectangular array") from error
    if array.dtype.kind not in ("biuf" if real else "biufc"):
        kind = "real numbers" if real else "numbers"
        raise InputError(f"{name} has dtype {array.dtype}, expected {kind}")
    if array.size == 0:
        raise InputError(f"{name} is empty: it has shape {array.shape}")
    return array


def _is_finite(array: Array) -> bool:
    with sp.get_device(array):
        return bool(namespace(array).isfinite(as_reals(array)).all())


def _check_finite(name: str, finite: bool) -> None:
    if not finite:
        raise InputError(f"{name} holds NaN or infinite values")


def as_reals(array: Array) -> Array:
    """The real and imaginary parts of a contiguous array, whose functions are vectorised."""
    if array.dtype.kind == "c" and array.flags.c_contiguous:
        return array.reshape(-1).view(array.real.dtype)
    return array


def cis(angle: Array) -> Array:
    """exp(i angle). The real functions are vectorised; the complex exponential is not."""
    xp = namespace(angle)
    result = xp.empty(angle.shape, np.result_type(angle.dtype, np.complex64))
    result.real = xp.cos(angle)
    result.imag = xp.sin(angle)
    return result


def shared(function: Callable[P, T]) -> Callable[P, T]:
    """Give calls with equal arguments one result, for as long as something holds it.

    The repetitions of a scan are built one by one, from the same maps and often the same times
    or trajectory. Arrays are compared by content, so changing one between calls is safe.
    """
    results: weakref.WeakValueDictionary[Hashable, T] = weakref.WeakValueDictionary()

    @functools.wraps(function)
    def lookup(*args: P.args, **kwargs: P.kwargs) -> T:
        key = (*map(fingerprint, args), *((k, fingerprint(v)) for k, v in kwargs.items()))
        result = results.get(key)
        return results.setdefault(key, function(*args, **kwargs)) if result is None else result

    return lookup


def fingerprint(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return value.shape, value.dtype, xxhash.xxh3_128_digest(np.ascontiguousarray(value).data)


class Constant:
    """An array that never changes, converted once for each device and precision it meets."""

    def __init__(self, host: Array) -> None:
        self.host = host
        self.shape: tuple[int, ...] = host.shape
        self._copies: dict[Hashable, Array] = {}

    @functools.cached_property
    def finite(self) -> bool:
        return _is_finite(self.host)

    def like(self, x: Array) -> Array:
        """The values on the device of `x` and in its precision. Real values stay real."""
        key = placement(x)
        if key not in self._copies:
            dtype = x.dtype if np.iscomplexobj(self.host) else x.real.dtype
            host = self.host.astype(dtype, order="C", copy=False)
            self._copies[key] = sp.to_device(host, sp.get_device(x))
        return self._copies[key]


def placement(x: Array) -> Hashable:
    """What a cached table depends on: the device and the dtype of the operand."""
    return sp.get_device(x).id, x.dtype


def constant(name: str, value: Any, *, real: bool = False) -> Constant:
    """A checked, private copy of an argument. Equal arrays share one."""
    copy = _private_copy(sp.to_device(_as_numbers(name, value, real)))
    _check_finite(name, copy.finite)
    return copy


@shared
def _private_copy(host: Array) -> Constant:
    return Constant(host.copy())
