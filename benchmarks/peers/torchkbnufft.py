"""torchkbnufft, with the table interpolation and Toeplitz operator that it recommends."""

import functools
import math
from functools import partial
from typing import Any

import torch
import torchkbnufft as tkbn

from benchmarks import measure
from benchmarks.peers import models
from benchmarks.peers.library import Function, Transform, radians
from benchmarks.peers.tensors import TorchLibrary, on_arrays
from opkit.arrays import Array


class TorchKbNufft(TorchLibrary):
    def __init__(self, device: int, threads: int, **settings: float) -> None:
        super().__init__(device, threads, **settings)
        self.modules = functools.cache(self._modules)  # their tables serve every trajectory

    def nufft(self, coord: Array, image: tuple[int, ...], batch: int) -> Transform:
        (forward, adjoint), omega = self.modules(image), self.put(radians(coord, image).T.copy())
        return Transform(
            on_arrays(lambda x: forward(x[None], omega)[0]),
            on_arrays(lambda y: adjoint(y[None], omega)[0]),
            gain=math.prod(image) ** -0.5,
        )

    def toeplitz(self, coord: Array, image: tuple[int, ...], mixing: Array) -> Function:
        omega = self.put(radians(coord[0], image).T.copy())
        kernel = tkbn.calc_toeplitz_kernel(omega, image, **self._kernel(image)) / math.prod(image)
        return on_arrays(partial(tkbn.ToepNufft(), kernel=kernel))

    def _modules(self, image: tuple[int, ...]) -> list[torch.nn.Module]:
        kinds = tkbn.KbNufft, tkbn.KbNufftAdjoint
        return [kind(image, device=self.place, **self._kernel(image)) for kind in kinds]

    def _kernel(self, image: tuple[int, ...]) -> dict[str, Any]:
        oversamp, width = self.settings["oversamp"], self.settings["width"]
        # Its default shape, 2.34, suits a grid of twice the size only. This is Beatty's rule.
        shape = math.pi * math.sqrt((1 - 0.5 / oversamp) ** 2 - 0.8 / width**2)
        grid = [2 * round(size * oversamp / 2) for size in image]
        return {"grid_size": grid, "numpoints": width, "kbwidth": shape, "table_oversamp": 2**12}


run = partial(measure.measure, partial(models.build, TorchKbNufft))
