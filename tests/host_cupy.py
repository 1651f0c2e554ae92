"""A stand-in for CuPy, which runs on the CPU and is at least as strict.

Its arrays refuse host operands and implicit conversion, reductions give 0-d arrays, new memory
holds NaN, and only names that CuPy 13 and 14 both have are offered. g++ compiles the CUDA kernels.
"""

import contextlib
import ctypes
import functools
import operator
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import scipy.fft
import sigpy as sp

HEADER = Path(__file__).parent / "opkit" / "kernels" / "host_cuda.h"
FUNCTIONS = """abs angle arange ascontiguousarray broadcast_to concatenate conj cos exp expand_dims
    isfinite matmul maximum moveaxis ones pad roll sin split sqrt stack subtract sum vdot zeros
    zeros_like iscomplexobj"""
METHODS = """all any argmax astype clip conj copy max mean min ravel repeat reshape sum swapaxes
    take transpose view"""
OPERATORS = "add sub mul truediv floordiv pow matmul and or"
C_TYPES = {"int": "i4", "idx": "i8", "float REAL": "f4", "double REAL": "f8"}
C_TYPES |= {"float Complex": "c8", "double Complex": "c16"}

card = SimpleNamespace()  # its `events`, `largest` allocation and `compiler`


class Device(contextlib.nullcontext):
    def __init__(self, id=0):
        super().__init__()
        self.id = id

    def synchronize(self):
        pass


def _inside(value):
    if isinstance(value, np.ndarray):
        raise TypeError("Unsupported type <class 'numpy.ndarray'>")
    if isinstance(value, list | tuple):
        return type(value)(map(_inside, value))
    return value._values if isinstance(value, ndarray) else value


def _outside(value):
    if isinstance(value, list | tuple):
        return tuple(map(_outside, value))
    return ndarray(value) if isinstance(value, np.ndarray | np.generic) else value


def _on_device(function):
    def call(*args, **kwargs):
        with np.errstate(all="ignore"):  # a GPU gives no warnings
            return _outside(function(*_inside(args), **{k: _inside(v) for k, v in kwargs.items()}))

    return call


def _transfer(convert):
    def call(array):
        card.events["download"] += 1
        return convert(array._values)

    return call


def _index(key):
    """CuPy uploads host indices, and waits to learn how many values a mask selects."""
    if isinstance(key, tuple):
        return tuple(map(_index, key))
    card.events["upload"] += isinstance(key, np.ndarray | list)
    card.events["download"] += isinstance(key, ndarray) and key.dtype == bool
    return key._values if isinstance(key, ndarray) else key


class ndarray:
    __array_ufunc__ = __hash__ = None
    device = Device()

    def __init__(self, values):
        self._values = np.asarray(values)
        if self._values.flags.owndata and self._values.nbytes > card.largest:
            asked = f"{self._values.nbytes:,} bytes"
            raise MemoryError(f"Out of memory allocating {asked} (allocated so far: 0 bytes).")

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self._values)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        return ndarray(self._values[_index(key)])

    def __setitem__(self, key, value):
        self._values[_index(key)] = _inside(value)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._values.ctypes.data)

    get = _transfer(np.copy)
    __bool__, __int__, __float__, __complex__ = map(_transfer, (bool, int, float, complex))


def _attribute(name):
    def assign(array, value):
        setattr(array._values, name, _inside(value))

    return property(_on_device(operator.attrgetter(name)), assign)


for name in "shape", "ndim", "size", "dtype", "flags", "strides", "real", "imag", "T":
    setattr(ndarray, name, _attribute(name))
for name in METHODS.split():
    setattr(ndarray, name, _on_device(getattr(np.ndarray, name)))
for name in "abs", "neg", "invert", "lt", "le", "gt", "ge", "eq", "ne":
    setattr(ndarray, f"__{name}__", _on_device(getattr(np.ndarray, f"__{name}__")))
for name in (f"__{form}{name}__" for name in OPERATORS.split() for form in ("", "r", "i")):
    setattr(ndarray, name, _on_device(getattr(np.ndarray, name)))


def _asarray(value):
    if isinstance(value, ndarray):
        return value
    card.events["upload"] += 1
    return ndarray(np.array(value))


def _empty(shape, dtype):
    return ndarray(np.full(shape, np.nan, dtype))


def _transform(function):
    """In place where CuPy's is: over several axes that end a contiguous array."""

    def call(x, *, axes, norm, overwrite_x):
        result = function(x._values, axes=axes, norm=norm)
        trailing = sorted(axes) == list(range(x.ndim))[-len(axes) :]
        if not (overwrite_x and x.flags.c_contiguous and trailing and len(axes) > 1):
            return ndarray(result)
        x._values[...] = result
        return x

    return call


class RawModule:
    def __init__(self, *, code):
        command = [card.compiler, "-include", HEADER, "-xc++", "-"]
        run = functools.partial(subprocess.run, input=code, text=True, check=True)
        self.real = re.search(r"#define REAL (\w+)", code)[1]
        self.expanded = run([*command, "-E"], capture_output=True).stdout
        with tempfile.TemporaryDirectory() as folder:
            run([*command, "-shared", "-fPIC", "-o", "kernels.so"], cwd=folder)
            self.library = ctypes.CDLL(str(Path(folder, "kernels.so")))

    def get_function(self, name):
        parameters = re.search(rf"void {name}\((.*?)\)", self.expanded, re.DOTALL)[1].split(",")

        def launch(grid, block, arguments):
            assert 0 < grid[0] < 2**31
            assert 0 < block[0] <= 1024
            card.events[name] += 1
            pairs = zip(parameters, _inside(arguments), strict=True)
            getattr(self.library, name)(*(self._argument(*pair) for pair in pairs))

        return launch

    def _argument(self, parameter, value):
        """CuPy checks none of this, and a kernel would read nonsense."""
        kind = parameter.replace("const", "").split()[0]
        kind = {"float": "REAL", "double": "REAL"}.get(kind, kind)
        assert value.dtype == (C_TYPES.get(kind) or C_TYPES[f"{self.real} {kind}"]), parameter
        assert isinstance(value, np.ndarray) == ("*" in parameter), parameter
        assert value.flags.c_contiguous, parameter
        return ctypes.c_void_p(value.ctypes.data) if "*" in parameter else ctypes.c_longlong(value)


def _offering(module, names):
    return {name: _on_device(getattr(module, name)) for name in names.split()}


cupy = type(sys)("cupy")
vars(cupy).update(
    _offering(np, f"{FUNCTIONS} multiply"),
    ndarray=ndarray,
    asarray=_asarray,
    empty=_empty,
    empty_like=lambda x: _empty(x.shape, x.dtype),
    get_array_module=lambda x: cupy if isinstance(x, ndarray) else np,
    fft=SimpleNamespace(**_offering(np.fft, "fftshift ifftshift")),
    linalg=SimpleNamespace(**_offering(np.linalg, "eigh norm")),
    cuda=SimpleNamespace(
        Device=Device, is_available=lambda: True, runtime=SimpleNamespace(getDeviceCount=lambda: 1)
    ),
    RawModule=RawModule,
)
cupy.multiply.outer = _on_device(np.multiply.outer)


def install(monkeypatch, compiler):
    """Make SigPy, and so opkit, take the stand-in for CuPy. Returns the `card`."""
    vars(card).update(events=Counter(), largest=np.inf, compiler=compiler)
    fft = SimpleNamespace(fftn=_transform(scipy.fft.fftn), ifftn=_transform(scipy.fft.ifftn))
    monkeypatch.setitem(sys.modules, "cupyx.scipy", SimpleNamespace(fft=fft))
    monkeypatch.setattr(sp.config, "cupy_enabled", True)
    monkeypatch.setattr(sp.backend, "cp", cupy, raising=False)
    return card
