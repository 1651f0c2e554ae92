"""The FINUFFT loop on a GPU. cuFINUFFT has no adjoint call, so each direction has a plan."""

import math
from functools import partial

import cufinufft
import sigpy as sp

from benchmarks import measure
from benchmarks.peers import models
from benchmarks.peers.library import Library, Transform, radians
from opkit.arrays import Array


class Cufinufft(Library):
    def __init__(self, device: int, threads: int, **kernel: float) -> None:
        super().__init__(device, threads)
        self.kernel = kernel

    def nufft(self, coord: Array, image: tuple[int, ...], batch: int) -> Transform:
        points = [sp.to_device(k.copy(), self.device) for k in radians(coord, image).T]
        forward, adjoint = (
            cufinufft.Plan(kind, image, batch, isign=sign, dtype="complex64", **self.kernel)
            for kind, sign in ((2, -1), (1, 1))
        )
        forward.setpts(*points)
        adjoint.setpts(*points)
        return Transform(forward.execute, adjoint.execute, math.prod(image) ** -0.5)


run = partial(measure.measure, partial(models.build, Cufinufft))
