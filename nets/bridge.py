"""Linops as torch modules and back, through DLPack and without copies."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import sigpy as sp
import torch
from sigpy.linop import Linop
from torch import Tensor, nn
from torch.utils.dlpack import from_dlpack

from opkit.arrays import Array, namespace, on_cpu
from opkit.checks import InputError, check_shape
from opkit.linops.algebra import check_linop


def to_array(tensor: Tensor) -> Array:
    """A NumPy or CuPy view of `tensor`. A lazy conjugate or negation is carried out first."""
    xp = sp.Device(tensor.device.index).xp if tensor.is_cuda else np
    return xp.from_dlpack(tensor.detach().resolve_conj().resolve_neg())


def to_tensor(array: Array) -> Tensor:
    """A view of `array`. One that is read-only, reversed or byte-swapped is copied instead."""
    shareable = array.dtype.isnative and min(array.strides, default=0) >= 0
    if not shareable or (on_cpu(array) and not array.flags.writeable):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return from_dlpack(array)


class LinopModule(nn.Module):
    """(*batch, *A.ishape) -> (*batch, *A.oshape). Real input is taken as complex."""

    def __init__(self, A: Linop) -> None:
        super().__init__()
        check_linop("A", A)
        self.A = A

    def forward(self, x: Tensor) -> Tensor:
        check_shape("the end of the input", x.shape[-len(self.A.ishape) :], self.A.ishape)
        return _apply(x.to(torch.complex128 if _is_double(x) else torch.complex64), self.A)

    def extra_repr(self) -> str:
        return repr(self.A)


def to_module(A: Linop) -> LinopModule:
    """Any Linop as a torch module, differentiable to any order. Its backward is `A.H`."""
    return LinopModule(A)


def from_module(net: Callable[..., Any]) -> Callable[..., Any]:
    """A torch module as a function of NumPy or CuPy arrays, without gradients.

    The module gets views of the arrays, and runs in the mode it is in: call `net.eval()` first.
    """

    @torch.no_grad()
    def function(*arrays: Array) -> Any:
        with on_cupy_stream(*arrays[:1]):
            result = net(*map(to_tensor, arrays))
            return to_array(result) if isinstance(result, Tensor) else tuple(map(to_array, result))

    return function


def share_gpu_memory() -> None:
    """From now on CuPy allocates from torch's pool, so that neither hoards what the other needs."""
    if not (torch.cuda.is_available() and sp.config.cupy_enabled):
        raise InputError("there is no memory to share: that needs a GPU, and CuPy")
    cupy = sp.Device(0).xp

    def allocate(size: int, device: int) -> int:
        # Torch hands a block out again only on the stream that it was asked for.
        stream = cupy.cuda.get_current_stream(device).ptr
        return int(torch.cuda.caching_allocator_alloc(size, device, stream))

    def free(pointer: int, _device: int) -> None:
        torch.cuda.caching_allocator_delete(pointer)

    cupy.get_default_memory_pool().free_all_blocks()
    cupy.cuda.set_allocator(cupy.cuda.PythonFunctionAllocator(allocate, free).malloc)


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, A: Linop) -> Tensor:
        ctx.A = A
        batch = x.shape[: x.ndim - len(A.ishape)]
        if not x.numel():
            return x.new_zeros((*batch, *A.oshape))
        with on_torch_stream(x):
            array = to_array(x)
            xp = namespace(array)
            outputs = [A(array[index]) for index in np.ndindex(*batch)]
            y = xp.stack(outputs) if batch else outputs[0]
            # Some of SigPy's operators return their input, or promote its dtype.
            y = y.astype(array.dtype, copy=bool(xp.may_share_memory(y, array)))
            return to_tensor(y.reshape(*batch, *A.oshape))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return _apply(gradients[0], ctx.A.H), None

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        return _apply(tangents[0], ctx.A)


_apply: Callable[[Tensor, Linop], Tensor] = _Linear.apply


def _is_double(x: Tensor) -> bool:
    return x.dtype in (torch.float64, torch.complex128)


@contextlib.contextmanager
def on_torch_stream(x: Tensor) -> Iterator[None]:
    """Queue CuPy's work on torch's current stream, so that neither can overtake the other."""
    if not x.is_cuda:
        yield
        return
    device = sp.Device(x.device.index)
    with device, device.xp.cuda.ExternalStream(torch.cuda.current_stream(x.device).cuda_stream):
        yield


@contextlib.contextmanager
def on_cupy_stream(array: Array = None) -> Iterator[None]:
    """Likewise, queue torch's work on CuPy's current stream."""
    if on_cpu(array):
        yield
        return
    device = array.device.id
    pointer = namespace(array).cuda.get_current_stream(device).ptr
    stream = torch.cuda.get_stream_from_external(pointer, device)
    stream.wait_stream(torch.cuda.current_stream(device))  # for the weights
    with torch.cuda.stream(stream):
        yield
