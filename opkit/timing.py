"""Timing an operator. The module is not named `benchmark`: importing it would hide the function."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import sigpy as sp
from sigpy.linop import Linop

from opkit.arrays import Array
from opkit.checks import check_choice, check_count
from opkit.gpu import as_device
from opkit.linops.algebra import check_linop, normal

DTYPES = ("complex64", "complex128")


class Timing(NamedTuple):
    """In seconds."""

    setup: float  # the first call, which plans and compiles
    call: float  # the median of the later ones


@dataclass(frozen=True, repr=False)
class Benchmark:
    """What `benchmark` measured. `route` is the operator's own, or None if it names none."""

    operator: str
    device: str
    dtype: str
    route: str | None
    forward: Timing
    adjoint: Timing
    normal: Timing

    def __repr__(self) -> str:
        lines = [f"{self.operator}, {self.dtype} on {self.device}"]
        if self.route:
            lines.append(f"route: {self.route}")
        lines.append(f"{'':8}{'set-up':>14}{'each call':>14}")
        for name in "forward", "adjoint", "normal":
            cells = (f"{1e3 * seconds:11.3f} ms" for seconds in getattr(self, name))
            lines.append(f"{name:8}{''.join(cells)}")
        return "\n".join(lines)


def benchmark(
    A: Linop, *, device: Any = -1, dtype: Any = np.complex64, repeats: int = 5
) -> Benchmark:
    """Time the forward, adjoint and normal operators of `A`, in that order, on white noise.

    The normal operator is the one that the apps apply, `opkit.normal(A)`. Each one's first call
    is reported apart, as its set-up, so pass an `A` that has not been used yet.

    Args:
        A: Any Linop, opkit's or SigPy's.
        device: As in SigPy: -1 for the CPU, a GPU's number, or a `sigpy.Device`.
        dtype: complex64 or complex128.
        repeats: How many further calls to take the median of.

    >>> import opkit
    >>> result = benchmark(opkit.FFT((8, 8)))
    >>> result.normal.call > 0
    True
    """
    check_linop("A", A)
    check_count("repeats", repeats)
    check_choice("dtype", getattr(dtype, "__name__", str(dtype)), DTYPES)
    device = as_device(device)
    x, y = (sp.to_device(_noise(shape, dtype), device) for shape in (A.ishape, A.oshape))
    with device:
        forward = _time(lambda: A, x, repeats)
        adjoint = _time(lambda: A.H, y, repeats)
        gram = _time(lambda: normal(A), x, repeats)
    place = "the CPU" if device == sp.cpu_device else f"GPU {device.id}"
    route = getattr(A, "route", None)  # read last, as an operator may choose on first use
    return Benchmark(repr(A), place, x.dtype.name, route, forward, adjoint, gram)


def clock(device: sp.Device) -> float:
    """The time in seconds, once `device` has finished the work queued on it."""
    if device != sp.cpu_device:
        device.cpdevice.synchronize()
    return time.perf_counter()


def _noise(shape: list[int], dtype: Any) -> Array:
    return np.random.default_rng(0).normal(size=(*shape, 2)).view(complex)[..., 0].astype(dtype)


def _time(build: Callable[[], Linop], x: Array, repeats: int) -> Timing:
    device = sp.get_device(x)
    marks = [clock(device)]
    operator = build()
    for _ in range(1 + repeats):
        operator(x)
        marks.append(clock(device))
    first, *later = np.diff(marks).tolist()
    return Timing(first, statistics.median(later))
