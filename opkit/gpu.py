"""Which GPUs there are, and what to say when one runs out of memory."""

import contextlib
import re
from collections.abc import Iterator
from typing import Any

import sigpy as sp

from opkit.checks import InputError, check_choice, check_count

DEVICES = {"cpu": -1, "cuda": 0}
CUPY_SHORTAGE = re.compile(r"allocating ([\d,]+) bytes \(allocated so far: ([\d,]+) bytes")


def gpu_count() -> int:
    """CuPy imports without a driver, so having it proves nothing."""
    if not sp.config.cupy_enabled:
        return 0
    cuda = sp.Device(0).xp.cuda
    return int(cuda.runtime.getDeviceCount()) if cuda.is_available() else 0


def as_device(device: Any) -> sp.Device:
    """A `sigpy.Device` that exists."""
    number = getattr(device, "id", device)
    check_count("device", number, minimum=-1)
    if number >= 0 and number >= (count := gpu_count()):
        raise InputError(f"device is GPU {number}, but {count} GPUs are usable through CuPy")
    return sp.Device(int(number))


def named_device(name: str) -> sp.Device:
    """`cpu`, or `cuda` for the first visible GPU."""
    check_choice("the device", name, tuple(DEVICES))
    if name == "cuda" and not sp.config.cupy_enabled:
        raise InputError(
            "the device is cuda, which needs CuPy: pip install '.[cuda12]' or '.[cuda13]'"
        )
    if name == "cuda" and not gpu_count():
        raise InputError("the device is cuda, but CuPy finds no GPU")
    return sp.Device(DEVICES[name])


@contextlib.contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Say in one line how much was needed, even where SigPy has wrapped CuPy's error."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        if not (sizes := CUPY_SHORTAGE.search(str(cause))):
            raise
        asked, held = (int(size.replace(",", "")) / 1e6 for size in sizes.groups())
        raise MemoryError(
            f"the GPU ran out of memory, and needed {asked:.1f} MB more than the {held:.1f} MB "
            f"in use: {advice}"
        ) from error
