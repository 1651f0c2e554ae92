"""The hand-tuned FINUFFT loop: a plan for each trajectory, and many coils in each call."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import finufft
import sigpy as sp

from benchmarks import measure
from benchmarks.peers import models
from benchmarks.peers.library import Library, Transform, radians
from benchmarks.workloads import Workload
from opkit import threads
from opkit.arrays import Array

FFTW_PLANNERS = {"measure": 0, "estimate": 64}


class Finufft(Library):
    def __init__(self, device: int, threads: int, fftw: str = "measure", **kernel: float) -> None:
        super().__init__(device, threads)
        self.options = {"nthreads": threads, "fftw": FFTW_PLANNERS[fftw], "showwarn": 0, **kernel}

    def nufft(self, coord: Array, image: tuple[int, ...], batch: int) -> Transform:
        plan = finufft.Plan(2, image, batch, isign=-1, dtype="complex64", **self.options)
        plan.setpts(*radians(coord, image).T.copy())
        return Transform(plan.execute, plan.execute_adjoint, math.prod(image) ** -0.5)


class Bare:
    """FINUFFT itself. An iteration is one forward and one adjoint."""

    def __init__(self, work: Workload, library: Finufft) -> None:
        self.transform = library.nufft(work.coord.reshape(-1, len(work.image)), work.image, 1)

    def forward(self, x: Array) -> Array:
        return self.transform.forward(x) * self.transform.gain

    def normal(self, x: Array) -> Array:
        return self.transform.adjoint(self.transform.forward(x)) * self.transform.gain**2

    def solve(self, y: Array, iterations: int) -> Iterator[Array]:
        x = self.transform.adjoint(y.reshape(1, -1))
        return (self.normal(x) for _ in range(iterations))


def build(work: Workload, device: sp.Device, **settings: Any) -> measure.Model:
    if not work.bare:
        return models.build(Finufft, work, device, **settings)
    count = 1 if settings.pop("serial", False) else threads.available()
    return Bare(work, Finufft(device.id, count, **settings))


run = partial(measure.measure, build)
