"""K-space that is already an array: a NumPy, BART or MATLAB file, or fastMRI's HDF5."""

import itertools
import math
from os import PathLike
from pathlib import Path

import numpy as np

from opkit.arrays import Array, as_complex
from opkit.checks import InputError, check_shape
from opkit.io.cartesian import crop_readout
from opkit.io.damage import as_measured
from opkit.io.geometry import Geometry
from opkit.io.header import Space
from opkit.io.named_axes import read_kspace, read_trajectory
from opkit.io.problem import Problem, ProblemKey, Repetition
from opkit.io.scan import Matrix, Scan, check_reach, cycles_per_unit, in_cycles, overridden
from opkit.io.volumes import KSpaceVolume

UNKNOWN_FOV = (0.0, 0.0, 0.0)


class ArrayScan(Scan):
    """The last image axis is NIfTI's first, so BART's dimensions are NIfTI's axes.

    Args:
        axes: The names of the array's axes, such as `rep,coil,x,y`, where they are not evident.
        trajectory: The file of a non-Cartesian scan's coordinates.
        matrix: Sizes along x, y and z of a non-Cartesian image. The default is twice the reach.
    """

    format = "array"

    def __init__(
        self,
        path: str | PathLike[str],
        matrix: Matrix = (None, None, None),
        axes: str | None = None,
        trajectory: str | PathLike[str] | None = None,
        units: str = "cycles/fov",
    ) -> None:
        self.path, self.cartesian = Path(path), trajectory is None
        self._kspace = read_kspace(self.path, axes, cartesian=self.cartesian)
        slices, echoes, self.repetitions, self.coils, z, x, y = self._kspace.shape
        self.problems = [
            ProblemKey(index, echo=echo)
            for index, echo in itertools.product(range(slices), range(echoes))
        ]
        if trajectory is None:
            if overridden((x, y, z), matrix) != (x, y, z):
                raise InputError(f"a Cartesian array fixes the matrix, here at {(x, y, z)}")
        else:
            self._coord = read_trajectory(Path(trajectory), self.repetitions, (z * x, y))
            if units != "cycles/fov" and not all(matrix[: self._coord.shape[-1]]):
                raise InputError(f"a trajectory in {units} units needs the matrix (-x, -y, -z)")
            reach = np.abs(self._coord).max(axis=(0, 1, 2))
            z, x, y = (1, *(2 * max(1, math.ceil(k - 1e-3)) for k in reach))[-3:]
            x, y, z = overridden((max(x, y), max(x, y), z), matrix)
        space = Space((y, x, z), UNKNOWN_FOV)
        self.geometry = Geometry.between(space, space, readout_is_last=True)
        self._cycles = cycles_per_unit(units, self.geometry)

    def read(self, key: ProblemKey) -> Problem:
        repetitions = {}
        for rep, values in enumerate(self._kspace[key.slice, key.echo]):
            kspace = as_complex(as_measured(f"the k-space in {self.path}", values))
            if self.cartesian:
                repetitions[rep] = Repetition(kspace.reshape(-1, *self.shape))
            else:
                coord = self._coord[rep, ..., -len(self.shape) :]
                repetitions[rep] = Repetition(kspace.reshape(-1, *coord.shape[:2]), coord)
        measured = {rep: each for rep, each in repetitions.items() if each.kspace.any()}
        if not (measured or self._kspace.any()):
            raise InputError(f"{self.path} is all zero")
        repetitions = measured or repetitions
        if not self.cartesian:
            repetitions = in_cycles(repetitions, self._cycles)
            check_reach(repetitions, self.shape)
        return Problem(None, None, repetitions)


class FastMriScan(Scan):
    """`kspace` is (slice, coil, h, w) or (slice, h, w). M4Raw's files have this layout too."""

    format = "fastMRI"
    cartesian = True
    repetitions = 1

    def __init__(self, path: str | PathLike[str]) -> None:
        self.path = Path(path)
        self._volume = KSpaceVolume(self.path)
        slices, self.coils, h, w = self._volume.shape
        self.problems = [ProblemKey(index) for index in range(slices)]
        header = self._volume.header()
        self._transposed = not (header and header.readout_is_last)
        matrix = (h, w, 1) if self._transposed else (w, h, 1)
        encoded = recon = Space(matrix, UNKNOWN_FOV)
        if header:
            # The published images are central crops at the header's voxel size.
            check_shape("the header's matrix", header.encoded.matrix[:1], matrix[:1], "(readout,)")
            voxel_mm = np.divide(header.recon.fov_mm, np.maximum(header.recon.matrix, 1))
            encoded = Space(matrix, tuple(voxel_mm * matrix))
            recon = Space(header.recon.matrix, UNKNOWN_FOV)
        self._spacing_mm = (header and header.slice_spacing_mm) or None
        geometry = Geometry.between(encoded, recon, readout_is_last=True)
        self.geometry = geometry.without_oversampling()

    def read(self, key: ProblemKey) -> Problem:
        kspace = self._volume.read(key.slice)
        kspace = kspace.swapaxes(1, 2) if self._transposed else kspace
        kspace, _ = crop_readout(kspace, kspace.any(axis=0), self.shape[-1])
        return Problem(None, None, {0: Repetition(kspace)})

    def affine(self, key: ProblemKey) -> Array:
        height = key.slice * (self._spacing_mm or self.geometry.voxel_mm[2])
        return self.geometry.affine(np.zeros((3, 3)), np.array([0, 0, height]))
