"""Compiling and launching the CUDA kernels, and the device memory that a batch may take."""

import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opkit.arrays import Array, namespace
from opkit.checks import Shape

BLOCK_THREADS = 128
BATCH_BYTES = 2**30  # enough to fill any card; cuFFT may take as much again


def source(dtype: np.dtype, lanes: int) -> str:
    real = "float" if dtype == np.complex64 else "double"
    text = Path(__file__).with_name("gridding.cu").read_text()
    return f"#define REAL {real}\n#define LANES {lanes}\n{text}"


def launch(name: str, lanes: int, like: Array, jobs: int, arguments: Sequence[Any]) -> None:
    """On the current stream. Integers are passed as 64 bits."""
    kernel = _kernel(namespace(like), like.dtype, lanes, name)
    values = tuple(np.int64(x) if isinstance(x, int | np.integer) else x for x in arguments)
    kernel((math.ceil(jobs / BLOCK_THREADS),), (BLOCK_THREADS,), values)


@functools.cache
def _kernel(cupy: Any, dtype: np.dtype, lanes: int, name: str) -> Any:
    return _module(cupy, dtype, lanes).get_function(name)  # it loads itself on each device


@functools.cache
def _module(cupy: Any, dtype: np.dtype, lanes: int) -> Any:
    return cupy.RawModule(code=source(dtype, lanes))


def batch_buffer(count: int, unit: Shape, like: Array) -> Array:
    """(n, *unit), for as many n up to `count` as the budget and the free memory allow."""
    xp, unit_bytes = namespace(like), math.prod(unit) * like.dtype.itemsize
    count = max(1, min(count, BATCH_BYTES // unit_bytes))
    while True:
        try:
            # Freed at once, the second stays in the pool as room for cuFFT's work area.
            buffer, _ = (xp.empty((count, *unit), like.dtype) for _ in range(2))
            return buffer
        except MemoryError as error:
            if count == 1:
                needed = 2 * unit_bytes / 2**20
                raise MemoryError(
                    f"the device is out of memory: one transform needs {needed:.0f} MB more"
                ) from error
            count //= 2
