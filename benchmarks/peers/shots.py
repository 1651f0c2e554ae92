"""One shot's model around a peer's 2-D transform, for a block of coils."""

from typing import NamedTuple

from benchmarks.peers.library import Transform
from opkit.arrays import Array, namespace


class Shot(NamedTuple):
    """(z, x, y) to (coil, sample), with buffers that last from one time segment to the next.

    A shot of a stack has a single kz. That goes into its phase, which leaves a sum over z.
    """

    transform: Transform
    maps: Array  # (z, coil, x, y)
    conjugate_maps: Array
    spatial: Array  # (segment, z, x, y), or None for one plane without a field map
    temporal: Array  # (segment, sample)
    samples: int

    def forward(self, x: Array) -> Array:
        xp, x = namespace(x), x * self.transform.gain
        part = xp.empty((self.maps.shape[1], self.samples), x.dtype)
        if self.spatial is None:
            return self.transform.forward(self.maps[0] * x, part)
        (images, spare), y = xp.empty((2, *self.maps.shape[1:]), x.dtype), xp.zeros_like(part)
        for by_voxel, by_sample in zip(self.spatial, self.temporal, strict=True):
            planes = x * by_voxel
            xp.multiply(self.maps[0], planes[0], out=images)
            for maps, plane in zip(self.maps[1:], planes[1:], strict=True):
                images += xp.multiply(maps, plane, out=spare)
            part = self.transform.forward(images, part)
            y += xp.multiply(part, by_sample, out=part)
        return y

    def adjoint(self, y: Array) -> Array:
        xp = namespace(y)
        images = xp.empty_like(self.maps[0])
        if self.spatial is None:
            total = self.transform.adjoint(xp.ascontiguousarray(y), images)[None]
        else:
            part, total = xp.empty(y.shape, y.dtype), xp.zeros_like(self.maps)
            spare = images if len(total) == 1 else xp.empty_like(images)
            for by_voxel, by_sample in zip(self.spatial, self.temporal, strict=True):
                result = self.transform.adjoint(xp.multiply(y, by_sample.conj(), out=part), images)
                for plane, weights in zip(total, by_voxel.conj(), strict=True):
                    plane += xp.multiply(result, weights, out=spare)
        return xp.multiply(total, self.conjugate_maps, out=total).sum(axis=1) * self.transform.gain


def planes_first(array: Array, ndim: int) -> Array:
    """(*batch, *image) as (*batch, z, x, y). A 2-D image is one plane."""
    return namespace(array).moveaxis(array if ndim == 3 else array[..., None], -1, -3)
