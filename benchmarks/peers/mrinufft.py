"""mri-nufft, on FINUFFT or cufinufft. Its `smaps` path copies the maps, so they stay outside."""

from functools import partial

import mrinufft
from mrinufft.extras.cartesian import fft, ifft

from benchmarks import measure
from benchmarks.peers import models
from benchmarks.peers.finufft import Finufft
from benchmarks.peers.library import Function, Transform, radians
from opkit.arrays import Array


class MriNufft(Finufft):
    def nufft(self, coord: Array, image: tuple[int, ...], batch: int) -> Transform:
        backend, options = "finufft", self.options
        if self.device >= 0:
            backend, options = "cufinufft", {"eps": options["eps"]}
        nufft = mrinufft.get_operator(backend)(
            radians(coord, image), image, n_coils=batch, n_trans=batch, **options
        )
        return Transform(
            lambda x, out: nufft.op(x, out).reshape(out.shape),
            lambda y, out: nufft.adj_op(y, out).reshape(out.shape),
            gain=2 ** (len(image) / 2),
        )

    def fft(self) -> tuple[Function, Function]:
        return partial(fft, dims=2), partial(ifft, dims=2)


run = partial(measure.measure, partial(models.build, MriNufft))
