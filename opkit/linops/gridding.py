"""Images to their samples off the grid, grouped in whichever way costs least."""

import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from opkit.arrays import Array, Constant, fingerprint, namespace, shared
from opkit.checks import Shape
from opkit.kernels.devices import PerDevice, encoder
from opkit.kernels.encoding import Encoder, Encoding, transform_cost
from opkit.kernels.plan import Plan, integer_axes, plan_gridding
from opkit.kernels.segmentation import Segmentation
from opkit.kernels.single_encoder import suits_one_channel


@dataclass(frozen=True, eq=False)
class Gridding:
    """(image, *shape) to (image, channel, shot, sample). Its tables are built on first use.

    Without `maps` there is one image, whose channels come with the input: (channel, group, *shape).
    """

    shape: Shape
    channels: int
    maps: Array
    coords: Sequence[Array]  # for each image, (shot, sample, ndim)
    phases: Sequence[Array] | None  # for each image, (shot, *shape) or None
    segmentation: Segmentation | None
    tol: float
    per_shot: bool = False  # each shot is a group; otherwise all of an image's shots are one
    depth_axis: int | None = None  # along which every shot has a single frequency

    def cheapest(self) -> "Gridding":
        options = [replace(self, per_shot=self.phases is not None)]
        coords = distinct(self.coords, id)[0]
        for axis, size in enumerate(self.shape):
            flat = all((k[..., axis] == k[:, :1, axis]).all() for k in coords)
            if flat and 1 < size < math.prod(self.shape):
                options.append(replace(self, per_shot=True, depth_axis=axis))
        return min(options, key=lambda option: option.cost)

    @property
    def cost(self) -> float:
        """For one channel, there and back."""
        groups, samples = self._grouped
        one = transform_cost(self.plan, samples, self._depth)
        return 2 * len(self.coords) * groups * self._segments * one

    @functools.cached_property
    def plan(self) -> Plan:
        integer = np.all([integer_axes(k) for k in distinct(self.coords, id)[0]], axis=0)
        shape, whole = zip(*((self.shape[a], bool(integer[a])) for a in self._plane), strict=True)
        return plan_gridding(shape, whole, self._grouped[1], self.tol)

    def __str__(self) -> str:
        grid, widths = (
            " x ".join(str(getattr(w, name)) for w in self.plan.windows)
            for name in ("grid", "width")
        )
        words = [f"a {grid} grid", f"{widths} taps"]
        if self.channels == 1 and suits_one_channel(self._encoders.plan):
            words = [f"ducc0's NUFFT (on a GPU, {', '.join(words)})"]
        words += [f"axis {self.depth_axis} summed first"] * (self.depth_axis is not None)
        return ", ".join(words + [f"{self._segments} time segments"] * (self._segments > 1))

    def forward(self, images: Array) -> Array:
        y = self._encoders.like(images).forward(self._flat(images))
        return y.reshape(*y.shape[:2], *self.coords[0].shape[:2])

    def adjoint(self, y: Array) -> Array:
        grouped = y.reshape(len(self.coords), self.channels, *self._grouped)
        return self._shaped(self._encoders.like(y).adjoint(grouped))

    def normal(self, images: Array, grams: Constant | None = None) -> Array:
        """`grams` are as in `Encoder.normal`."""
        return self._shaped(self._encoders.like(images).normal(self._flat(images), grams))

    @property
    def _grouped(self) -> tuple[int, int]:
        shots, samples, _ = self.coords[0].shape
        return (shots, samples) if self.per_shot else (1, shots * samples)

    @property
    def _plane(self) -> list[int]:
        return [axis for axis in range(len(self.shape)) if axis != self.depth_axis]

    @property
    def _depth(self) -> int:
        return 1 if self.depth_axis is None else self.shape[self.depth_axis]

    @property
    def _segments(self) -> int:
        return self.segmentation.count if self.segmentation else 1

    def _flat(self, images: Array) -> Array:
        """(..., *shape) as (..., voxel), with the depth last."""
        batch = images.shape[: -len(self.shape)]
        if self.depth_axis is not None:
            images = namespace(images).moveaxis(images, len(batch) + self.depth_axis, -1)
        return images.reshape(*batch, -1)

    def _shaped(self, flat: Array) -> Array:
        if self.depth_axis is None:
            return flat.reshape(*flat.shape[:-1], *self.shape)
        xp, plane = namespace(flat), [self.shape[axis] for axis in self._plane]
        images = flat.reshape(*flat.shape[:-1], *plane, -1)
        return xp.ascontiguousarray(xp.moveaxis(images, -1, flat.ndim - 1 + self.depth_axis))

    @functools.cached_property
    def _encoders(self) -> PerDevice[Encoding, Encoder]:
        groups, samples = self._grouped
        coords, coord_of = distinct(self.coords, id)
        grouped = np.stack(coords).reshape(-1, samples, len(self.shape))
        arms, arm_of = distinct(list(grouped[..., self._plane]), fingerprint)
        depths = (
            np.zeros(len(grouped)) if self.depth_axis is None else grouped[:, 0, self.depth_axis]
        )
        rows = coord_of[:, None] * groups + np.arange(groups)
        keys = [
            (self.phases[i] if self.phases else None, s, float(depths[row]))
            for (i, s), row in np.ndenumerate(rows)
        ]
        keys, phase_of = distinct(
            keys, lambda key: key[2] if key[0] is None else (id(key[0]), *key[1:])
        )
        encoding = Encoding(
            self.plan,
            self.tol,
            self._depth,
            self.channels,
            None if self.maps is None else _stored_once(self._flat(self.maps)),
            np.stack(arms),
            arm_of[rows],
            [(None if maps is None else self._flat(maps[s]), k) for maps, s, k in keys],
            phase_of.reshape(rows.shape),
            *map(_constant, self._segment_factors()),
        )
        return PerDevice(encoder, encoding)

    def _segment_factors(self) -> tuple[Array, Array]:
        shots, length, _ = self.coords[0].shape
        if self.segmentation is None:
            voxels, samples = math.prod(self.shape), self._grouped[1]
            return np.ones((1, voxels), np.complex64), np.ones((1, 1, samples), np.complex64)
        temporal = self.segmentation.temporal.host
        temporal = temporal.reshape(len(temporal), *(1, 1, *temporal.shape[1:])[-2:])
        # A readout that joins several trajectories has the same times in each.
        temporal = np.tile(temporal, length // temporal.shape[2])
        if not self.per_shot:
            temporal = np.broadcast_to(temporal, (len(temporal), shots, length))
            temporal = temporal.reshape(len(temporal), 1, -1)
        return self._flat(self.segmentation.spatial.host), temporal


@shared
def _stored_once(array: Array) -> Array:
    """Frames that go their own way still hold one copy of what they have in common."""
    return array


@shared
def _constant(array: Array) -> Constant:
    return Constant(array)


def distinct(items: Sequence[Array], key: Callable[[Array], Hashable]) -> tuple[list[Array], Array]:
    """The first item for each `key`, and each item's index among those."""
    firsts: dict[Hashable, tuple[int, Array]] = {}
    indices = [firsts.setdefault(key(item), (len(firsts), item))[0] for item in items]
    return [item for _, item in firsts.values()], np.array(indices)
