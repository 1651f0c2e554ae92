"""MRpro, whose images are (other, coil, z, y, x)."""

import sys
import types
from functools import partial

from benchmarks import measure
from benchmarks.peers import models
from benchmarks.peers.library import Function, Transform
from benchmarks.peers.tensors import TorchLibrary, on_arrays
from opkit.arrays import Array

# Only MRpro's phantoms need torchvision, which does not load beside the CPU build of torch.
sys.modules.setdefault("mrpro.phantoms", types.ModuleType("mrpro.phantoms"))

from mrpro.data import KTrajectory  # noqa: E402
from mrpro.operators import FastFourierOp, NonUniformFastFourierOp  # noqa: E402


class MRpro(TorchLibrary):
    def nufft(self, coord: Array, image: tuple[int, ...], batch: int) -> Transform:
        A = self._operator(coord[None], image)
        return Transform(
            on_arrays(lambda x: A(x[None, :, None])[0].reshape(batch, -1)),
            on_arrays(lambda y: A.adjoint(y[None, :, None, None])[0].reshape(batch, *image)),
        )

    def toeplitz(self, coord: Array, image: tuple[int, ...], mixing: Array) -> Function:
        subspace = self.put(mixing) if len(mixing) > 1 else None
        gram = self._operator(coord, image).toeplitz(subspace=subspace)
        return on_arrays(lambda x: gram(x[:, :, None])[0][:, :, 0])

    def fft(self) -> tuple[Function, Function]:
        F = FastFourierOp(dim=(-2, -1))
        return on_arrays(lambda x: F(x)[0]), on_arrays(lambda y: F.adjoint(y)[0])

    def _operator(self, coord: Array, image: tuple[int, ...]) -> NonUniformFastFourierOp:
        ky, kx = self.put(coord)[:, None, None, None].unbind(-1)
        trajectory = KTrajectory(kx.new_zeros(1, 1, 1, 1, 1), ky, kx)
        return NonUniformFastFourierOp(("y", "x"), image, image, trajectory, **self.settings)


run = partial(measure.measure, partial(models.build, MRpro))
