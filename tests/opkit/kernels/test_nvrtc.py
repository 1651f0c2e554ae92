"""NVIDIA's own compiler, which CuPy uses, takes the kernels. It needs no GPU."""

import ctypes
import importlib.metadata
import os
import re

import numpy as np
import pytest

from opkit.kernels import cuda
from opkit.kernels.batched_encoder import LANES

KERNELS = {"embed", "interpolate", "spread", "collect", "extract"}


@pytest.fixture(scope="module")
def nvrtc():
    wheel = next(iter(importlib.metadata.distributions(name="nvidia-cuda-nvrtc")), None)
    if wheel is None and not os.environ.get("CI"):
        pytest.skip("nvidia-cuda-nvrtc is not installed")
    # NVRTC opens its built-ins by name, so they are loaded first.
    _, library = (
        ctypes.CDLL(str(next(x for x in wheel.files if x.name.startswith(name)).locate()))
        for name in ("libnvrtc-builtins.so", "libnvrtc.so")
    )
    return library


def compiler_log(nvrtc, source, *options):
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"gridding.cu", 0, None, None)
    flags = (ctypes.c_char_p * len(options))(*map(str.encode, options))
    failed = nvrtc.nvrtcCompileProgram(program, len(options), flags)
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    log = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    assert not failed, log.value.decode()
    return log.value.decode()


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize(("lanes", "card"), [(1, "sm_75"), (5, "sm_80"), (LANES, "sm_90")])
def test_every_kernel_compiles_and_keeps_its_coils_in_registers(nvrtc, dtype, lanes, card):
    log = compiler_log(nvrtc, cuda.source(dtype, lanes), f"-arch={card}", "--ptxas-options=-v")
    assert set(re.findall(r"Compiling entry function '(\w+)'", log)) == KERNELS
    assert re.findall(r"(\d+) bytes stack frame", log) == ["0"] * len(KERNELS), log
    assert "warning" not in log
