"""The GPU's route on NumPy arrays, with its own CUDA kernels compiled for the CPU."""

import ctypes
import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from opkit.kernels import cuda, devices

HEADER = Path(__file__).parent / "opkit" / "kernels" / "host_cuda.h"


@functools.cache
def _library(compiler, dtype, lanes):
    with tempfile.TemporaryDirectory() as folder:
        command = [compiler, "-shared", "-fPIC", "-include", HEADER, "-xc++", "-", "-o", "k.so"]
        subprocess.run(command, input=cuda.source(dtype, lanes).encode(), cwd=folder, check=True)
        return ctypes.CDLL(str(Path(folder, "k.so")))


def _argument(value):
    if not isinstance(value, np.ndarray):
        return ctypes.c_longlong(value)
    assert value.flags.c_contiguous
    return ctypes.c_void_p(value.ctypes.data)


def use_host_gpu(monkeypatch, compiler):
    """Returns the list of the kernels that have been launched."""
    launched = []

    def launch(name, lanes, like, _, arguments):
        launched.append(name)
        getattr(_library(compiler, like.dtype, lanes), name)(*map(_argument, arguments))

    monkeypatch.setattr(cuda, "launch", launch)
    monkeypatch.setattr(devices, "on_cpu", lambda _: False)
    return launched
