"""What every reader needs to turn a damaged file into a named error."""

import contextlib
from collections.abc import Iterator

import numpy as np

from opkit.arrays import Array, as_finite
from opkit.checks import InputError

LARGEST = 1e18  # single precision cannot square much more
DEFLATE_RATIO = 1032  # nothing compresses further


@contextlib.contextmanager
def reading(what: object) -> Iterator[None]:
    """Libraries answer a damaged file with a dozen unrelated types of error. This names it."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        reason = " ".join(str(error).split()) or type(error).__name__
        raise InputError(f"cannot read {what}: {reason}") from error


def as_measured(name: str, values: Array, *, real: bool = False) -> Array:
    """`values`, if they are finite and of a size that a measurement can have."""
    values = as_finite(name, values, real=real)
    peak = max(float(np.abs(part).max()) for part in (values.real, values.imag))
    if peak > LARGEST:
        raise InputError(f"{name} holds values up to {peak:.3g}, expected at most {LARGEST:g}")
    return values
