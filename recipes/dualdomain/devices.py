"""Where the networks run."""

import contextlib
import re
from collections.abc import Iterator

import torch

from opkit.checks import InputError, check_choice


def torch_device(name: str) -> torch.device:
    check_choice("the device", name, ("cpu", "cuda"))
    if name == "cuda" and not torch.cuda.is_available():
        raise InputError("the device is cuda, but torch finds no GPU")
    return torch.device(name)


@contextlib.contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turn torch's paragraph on running out of GPU memory into one line."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        asked = re.search(r"allocate ([\d.]+ \w+)", str(error))
        more = f", and needed {asked[1]} more" if asked else ""
        raise MemoryError(f"the GPU ran out of memory{more}: {advice}") from error
