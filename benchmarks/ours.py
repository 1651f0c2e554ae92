"""The workloads in opkit, written as a user would write them."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import sigpy as sp

import opkit
from benchmarks import measure
from benchmarks.workloads import Workload
from opkit.arrays import Array


class Model:
    def __init__(self, work: Workload, device: sp.Device, **options: float) -> None:
        self.work, self.app = work, opkit.SenseRecon
        if work.bare:
            self.A = opkit.NUFFT(work.image, work.coord[0], **options)
        elif work.basis is None:
            self.A = _frame(work, 0, options)
        else:
            frames = [_frame(work, frame, options) for frame in range(len(work.basis))]
            self.A, self.app = opkit.LowRank(frames, work.basis), opkit.LowRankRecon

    @property
    def route(self) -> str | None:
        return getattr(self.A, "route", None)

    def forward(self, x: Array) -> Array:
        return self.A(x.reshape(self.A.ishape))

    def normal(self, x: Array) -> Array:
        return self.A.N(x.reshape(self.A.ishape)).reshape(x.shape)

    def solve(self, y: Array, iterations: int) -> Iterator[None]:
        app = self.app(
            self.A, y.reshape(self.A.oshape), max_iter=iterations, tol=0, show_pbar=False
        )
        while not app.alg.done():
            yield app.alg.update()
        app.run()  # nothing is left of it but to form the result


class Transform(Model):
    """The bare NUFFT. An iteration is one forward and one adjoint, whatever shortcut `N` has."""

    def normal(self, x: Array) -> Array:
        return self.A.H(self.forward(x)).reshape(x.shape)

    def solve(self, y: Array, iterations: int) -> Iterator[Array]:
        x = self.A.H(y.reshape(self.A.oshape))
        return (self.normal(x) for _ in range(iterations))


def _frame(work: Workload, frame: int, options: dict[str, Any]) -> opkit.Sense:
    if work.coord is None:
        return opkit.Sense(work.maps, mask=work.lines[frame, :, None], **options)
    return opkit.Sense(
        work.maps,
        coord=work.coord[frame],
        times=work.times,
        field_hz=work.field_hz,
        shot_phase=None if work.shot_phase is None else work.shot_phase[frame],
        **options,
    )


def build(work: Workload, device: sp.Device, **options: float) -> Model:
    return (Transform if work.bare else Model)(work, device, **options)


run = partial(measure.measure, build)
