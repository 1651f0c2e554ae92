"""The sum that every non-Cartesian operator comes down to, planned once for all devices."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from opkit.arrays import Array, Constant, cis
from opkit.checks import Shape
from opkit.kernels.plan import Plan

EMBEDDING_COST = 3  # of one voxel, in interpolation taps


@dataclass(frozen=True, eq=False)
class Encoding:
    """y[i, c, s, m] = sum_l temporal[l, s, m] NUFFT_is(x[i] phase[i, s] spatial[l] maps[c])[m]

    A group (i, s) is the samples that see one image: a shot, or all of a frame's shots. Images are
    (*plane, depth), flattened. Only the plane is gridded. The depth is summed directly, at one
    frequency for each group, as suits a stack; otherwise it is 1.
    """

    plan: Plan
    tol: float
    depth: int
    channels: int
    maps: Array  # (channel, voxel); None transforms each channel's own image
    arms: Array  # (arm, sample, ndim): the different trajectories in the plane
    arm_of: Array  # (image, group)
    phases: list[tuple[Array, float]]  # the different (phase map or None, frequency in depth)
    phase_of: Array  # (image, group)
    spatial: Constant  # (segment, voxel)
    temporal: Constant  # (segment, group or 1, sample)

    @property
    def voxels(self) -> int:
        return math.prod(self.plan.shape) * self.depth

    @property
    def oshape(self) -> Shape:
        images, groups = self.arm_of.shape
        return images, self.channels, groups, self.arms.shape[1]

    def weights(self, dtype: np.dtype, deapodization: Array) -> Array:
        """(phase, voxel): all that a group's image is multiplied by before its segments are."""
        real = np.finfo(dtype).dtype
        weights = np.empty((len(self.phases), self.voxels // self.depth, self.depth), dtype)
        gain = (deapodization.reshape(-1, 1) / math.sqrt(self.depth)).astype(real)
        position = (np.arange(self.depth) - self.depth // 2) / self.depth
        for row, (phase, frequency) in zip(weights, self.phases, strict=True):
            np.multiply(gain, cis(-2 * np.pi * frequency * position).astype(dtype), out=row)
            if phase is not None:
                row *= cis(phase.astype(real, order="C")).reshape(row.shape)
        return weights.reshape(len(weights), -1)


def transform_cost(plan: Plan, samples: int, depth: int = 1) -> float:
    """Of one group, channel and segment in one direction, in interpolation taps."""
    return plan.cost(samples) + EMBEDDING_COST * math.prod(plan.shape) * depth


class Encoder(ABC):
    """An `Encoding` on one device, in one precision. Images are (image, voxel)."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding

    @abstractmethod
    def forward(self, images: Array) -> Array:
        """Without maps, `images` is (channel, group, voxel), and so is the adjoint's result."""

    @abstractmethod
    def adjoint(self, y: Array) -> Array: ...

    def normal(self, images: Array, grams: Constant | None = None) -> Array:
        """With maps only. `grams` (part, image, image) mix images in each equal part of a group."""
        y = self.forward(images)
        if grams is not None:
            parts = y.reshape(len(y), -1, grams.shape[0], y.shape[-1] // grams.shape[0])
            by_part = parts.transpose(2, 0, 1, 3)
            mixed = grams.like(y) @ by_part.reshape(*by_part.shape[:2], -1)
            y = mixed.reshape(by_part.shape).transpose(1, 2, 0, 3).reshape(y.shape)
        return self.adjoint(y)
