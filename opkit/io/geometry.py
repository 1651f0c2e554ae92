"""Where a scan's voxels are: the grid that is solved for, and the one that is written.

A header's axes are (read, phase, slice). An image's are (x, y) or (z, x, y), where x is the read
direction, as in FORGE, unless the scan is Cartesian: then y is, which makes it NIfTI's first axis.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
import scipy.fft
import sigpy as sp

from opkit.arrays import Array
from opkit.checks import InputError, Shape
from opkit.io.header import Space

T = TypeVar("T")

MAX_VOXELS = 2**27
MAX_INTERPOLATION = 4
LPS_TO_RAS = np.array([-1, -1, 1])


@dataclass(frozen=True)
class Geometry:
    """Sizes are along read, phase and slice."""

    solved: Space
    interpolated: Shape  # the same field of view, at the voxel size of the output
    written: Shape  # the part of that which is kept
    readout_is_last: bool

    def __post_init__(self) -> None:
        if math.prod(self.interpolated) > MAX_VOXELS:
            sizes = " x ".join(map(str, self.interpolated))
            raise InputError(f"the matrix is {sizes}, expected at most {MAX_VOXELS} voxels")

    @classmethod
    def between(cls, encoded: Space, recon: Space, *, readout_is_last: bool) -> Self:
        """Crop and interpolate as `recon` asks, but never to a coarser voxel than was encoded."""
        interpolated, written = zip(*map(_axis, *encoded, *recon), strict=True)
        if encoded.matrix[2] == 1:  # a slice's reconSpace may describe the whole stack
            interpolated, written = (*interpolated[:2], 1), (*written[:2], 1)
        return cls(encoded, interpolated, written, readout_is_last)

    def without_oversampling(self) -> Self:
        """For readouts that are cropped before solving."""
        (size, *matrix), (fov, *fovs) = self.solved
        kept = self.written[0] * size / self.interpolated[0]
        if not kept.is_integer():
            return self
        solved = Space((int(kept), *matrix), (fov * kept / size, *fovs))
        interpolated = (self.written[0], *self.interpolated[1:])
        return type(self)(solved, interpolated, self.written, self.readout_is_last)

    @property
    def shape(self) -> Shape:
        """That of an image that is solved for."""
        return self.image_order(self.solved.matrix)

    @property
    def voxel_mm(self) -> Array:
        """That of the output; 1 where the field of view is unknown."""
        sizes = np.divide(self.solved.fov_mm, self.interpolated)
        return np.where(sizes > 0, sizes, 1)

    def image_order(self, values: Sequence[T]) -> tuple[T, ...]:
        """From (read, phase, slice) to the axes of an image."""
        read, phase, *depth = values
        plane = (phase, read) if self.readout_is_last else (read, phase)
        return plane if self.solved.matrix[2] == 1 else (*depth, *plane)

    def present(self, images: Array) -> Array:
        """(..., *shape) on the output's grid, with intensities and the origin N // 2 kept."""
        batch, axes = images.shape[: -len(self.shape)], range(-len(self.shape), 0)
        if self.interpolated != self.solved.matrix:
            spectrum = centred_fft(images, axes) / math.prod(self.shape)
            padded = sp.resize(spectrum, (*batch, *self.image_order(self.interpolated)))
            images = centred_fft(padded, axes, inverse=True)
        return sp.resize(images, (*batch, *self.image_order(self.written)))

    def affine(self, directions: Array, position: Array) -> Array:
        """From NIfTI's voxel indices to RAS millimetres.

        `directions` (3, 3) are the read, phase and slice vectors and `position` is that of voxel
        N // 2, both in ISMRMRD's LPS. Without orthonormal directions the axes are not rotated.
        """
        nifti_axes = [0, 1, 2] if self.readout_is_last else [1, 0, 2]
        directions = np.nan_to_num(directions.astype(float), posinf=0, neginf=0) * LPS_TO_RAS
        if not np.allclose(directions @ directions.T, np.eye(3), atol=1e-2):
            directions = np.eye(3)[nifti_axes]
        steps = directions * self.voxel_mm[:, None]
        centre = np.nan_to_num(position, posinf=0, neginf=0) * LPS_TO_RAS
        affine = np.eye(4)
        affine[:3, :3] = steps[nifti_axes].T
        affine[:3, 3] = centre - np.array(self.written) // 2 @ steps
        return affine


def _axis(size: int, fov: float, wanted: int, wanted_fov: float) -> tuple[int, int]:
    """The interpolated size, and how much of it to keep."""
    if not wanted:
        return size, size
    if not (fov and wanted_fov):
        return size, min(size, wanted)
    interpolated = round(min(max(size, wanted * fov / wanted_fov), MAX_INTERPOLATION * size))
    kept = round(interpolated * min(1, wanted_fov / fov))
    return interpolated, wanted if abs(kept - wanted) <= 1 < interpolated - kept else max(1, kept)


def centred_fft(x: Array, axes: Sequence[int], *, inverse: bool = False) -> Array:
    """Unscaled in both directions, with the origin at N // 2."""
    transform, norm = (scipy.fft.ifftn, "forward") if inverse else (scipy.fft.fftn, "backward")
    return np.fft.fftshift(transform(np.fft.ifftshift(x, axes), axes=axes, norm=norm), axes)
