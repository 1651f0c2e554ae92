"""The exact transform, for small problems and for checking the fast ones."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opkit.arrays import Array, cis, namespace
from opkit.kernels.segmentation import precession
from opkit.linops.algebra import Operator
from opkit.linops.sampling import Sampling, as_off_resonance

BLOCK_ENTRIES = 2**19  # of the matrix at a time


class DFT(Operator):
    """The direct sum, in double precision, at a cost of voxels x samples:

    y[m] = 1/sqrt(n) sum_j x[j] exp(-(r2star[j] + 2 pi i field_hz[j]) times[m])
           exp(-2 pi i coord[m] . p_j)

    `ishape`, `coord` and `per_shot` are as in `NUFFT`. `field_hz` and `r2star`, both (*image), are
    optional. They need `times` in seconds, which broadcast to the samples.

    >>> import numpy as np
    >>> DFT((1, 1), [[0, 0]], field_hz=[[100]], times=[2.5e-3])(np.ones((1, 1))).round(6)
    array([0.-1.j])
    """

    def __init__(
        self,
        ishape: Sequence[int],
        coord: Array,
        *,
        field_hz: Array = None,
        r2star: Array = None,
        times: Array = None,
        per_shot: bool = False,
    ) -> None:
        sampling = self.sampling = Sampling(ishape, coord, per_shot)
        super().__init__(sampling.oshape, sampling.ishape)
        self.off_resonance = None
        if field_hz is not None or r2star is not None:
            self.off_resonance = as_off_resonance(
                field_hz, r2star, times, sampling.image, sampling.samples
            )

    def _apply(self, x: Array) -> Array:
        x, y = self._operands(x, self.oshape)
        for group, samples, block in self._blocks(x):
            y[:, group, samples] = x[:, group] @ block.T
        return y.reshape(self.oshape)

    def _apply_adjoint(self, y: Array) -> Array:
        y, x = self._operands(y.conj(), self.ishape)
        for group, samples, block in self._blocks(y):
            x[:, group] += y[:, group, samples] @ block
        return x.conj().reshape(self.ishape)

    def _operands(self, x: Array, oshape: Sequence[int]) -> tuple[Array, Array]:
        """The scaled input and a zero output, as (batch, group, voxel or sample)."""
        shape = (self.sampling.batch, self.sampling.groups, -1)
        scaled = x.astype(np.complex128) / math.sqrt(math.prod(self.sampling.image))
        return scaled.reshape(shape), namespace(x).zeros(oshape, np.complex128).reshape(shape)

    def _blocks(self, like: Array) -> Iterator[tuple[int, slice, Array]]:
        """The matrix, a few rows at a time: (group, samples, rows)."""
        xp, image = namespace(like), self.sampling.image
        coord = self.sampling.coord.like(like).reshape(self.sampling.grouped.shape)
        positions = [(xp.arange(size) - size // 2) / size for size in image]
        step = max(1, BLOCK_ENTRIES // math.prod(image))
        for start in range(0, coord.shape[1], step):
            samples = slice(start, start + step)
            for group, block in enumerate(self._precession(like, samples)):
                for axis, position in enumerate(positions):
                    wave = cis(-2 * np.pi * coord[group, samples, axis, None] * position)
                    others = tuple(1 + other for other in range(len(image)) if other != axis)
                    block = block * xp.expand_dims(wave, others)
                yield group, samples, block.reshape(len(block), -1)

    def _precession(self, like: Array, samples: slice) -> list[Array]:
        """Each group's off-resonance factor, (sample, *image). Shots with equal times share it."""
        groups = self.sampling.groups
        if self.off_resonance is None:
            return [1] * groups
        xp = namespace(like)
        field_hz, times = (array.like(like) for array in self.off_resonance)
        times = xp.broadcast_to(times, self.sampling.samples).reshape(groups, -1)[:, samples]
        distinct = times[:1] if times.strides[0] == 0 else times
        factors = [precession(t, field_hz) for t in distinct]
        return factors * (groups // len(distinct))
