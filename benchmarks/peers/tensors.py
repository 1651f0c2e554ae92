"""What the torch libraries share."""

from collections.abc import Callable

import torch

from benchmarks.peers.library import Library
from opkit.arrays import Array, namespace


class TorchLibrary(Library):
    def __init__(self, device: int, threads: int, **settings: float) -> None:
        super().__init__(device, threads)
        self.settings = settings
        self.place = torch.device("cpu" if device < 0 else f"cuda:{device}")
        torch.set_num_threads(threads)

    def put(self, array: Array) -> torch.Tensor:
        dtype = torch.complex64 if array.dtype.kind == "c" else torch.float32
        return torch.tensor(array, dtype=dtype, device=self.place)


def on_arrays(function: Callable[[torch.Tensor], torch.Tensor]) -> Callable[..., Array]:
    """`function` on NumPy or CuPy arrays, without copies or autograd."""

    @torch.no_grad()
    def wrapped(x: Array, out: Array = None) -> Array:
        return namespace(x).from_dlpack(function(torch.from_dlpack(x)).resolve_conj())

    return wrapped
