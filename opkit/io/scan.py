"""What every kind of input file offers a reconstruction."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from opkit.arrays import Array
from opkit.checks import InputError, Shape, check_choice
from opkit.io.geometry import Geometry
from opkit.io.problem import Problem, ProblemKey, Repetition

Matrix = Sequence[int | None]  # sizes along x, y and z that override the file's; None keeps one

MIN_REACH = 1 / 6  # of the matrix size, where full resolution is 1 / 2
MAX_GRID_VALUES = 2**32  # in the Cartesian k-space of one problem
MAX_UNDERSAMPLING = 1000  # voxels for each sample
MAX_GAPS = 100  # repetitions for each that was measured
UNITS = ("cycles/fov", "normalised", "radians", "1/m")


class Scan(ABC):
    """An open scan. Its structure is checked at once, and its values as they are read.

    Attributes:
        problems: The keys of the problems that have readouts, slice by slice.
        repetitions: Their count, including any that were not measured.
        holds: The names of the arrays of a `Problem` that the file supplies.
    """

    path: Path
    format: str
    geometry: Geometry
    problems: list[ProblemKey]
    repetitions: int
    coils: int
    cartesian: bool
    echo_seconds: Sequence[float] = ()
    holds: frozenset[str] = frozenset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:  # noqa: B027  (most formats keep nothing open)
        """Release the file."""

    @property
    def shape(self) -> Shape:
        """That of one image."""
        return self.geometry.shape

    @property
    def slices(self) -> int:
        return 1 + max(key.slice for key in self.problems)

    @abstractmethod
    def read(self, key: ProblemKey) -> Problem:
        """Its readouts, and whichever maps the file holds."""

    def basis(self) -> Array | None:
        """The temporal basis, (rep, column), if the file holds one."""
        return None

    def noise(self) -> Array | None:
        """The noise scan, (coil, sample)."""
        return None

    def reference(self, key: ProblemKey) -> Array | None:
        """The calibration lines of that slice, as a grid."""
        return None

    def navigators(self, key: ProblemKey) -> dict[int, Repetition]:
        """By repetition. Without `coord`, their `kspace` is (coil, readout, sample)."""
        return {}

    def affine(self, key: ProblemKey) -> Array:
        """NIfTI's affine for that problem's images."""
        return self.geometry.affine(np.zeros((3, 3)), np.zeros(3))

    def details(self) -> dict[str, str]:
        """What `opkit info` adds for this format."""
        return {}


def check_grid_size(repetitions: int, coils: int, shape: Shape) -> None:
    sizes = (repetitions, coils, *shape)
    if math.prod(sizes) > MAX_GRID_VALUES:
        raise InputError(
            f"k-space would have shape {sizes}, as (rep, coil, *image): "
            f"expected at most {MAX_GRID_VALUES} values in one slice or volume"
        )


def check_undersampling(matrix: Shape, samples: float) -> None:
    """Refuse a size that the data cannot account for, before it takes memory."""
    if math.prod(matrix) > MAX_UNDERSAMPLING * samples:
        raise InputError(
            f"the matrix is {' x '.join(map(str, matrix))} for {samples:.0f} samples, "
            f"expected at most {MAX_UNDERSAMPLING} voxels for each"
        )


def overridden(sizes: Sequence[int], matrix: Matrix) -> Shape:
    return tuple(given or size for given, size in zip(matrix, sizes, strict=True))


def cycles_per_unit(units: str, geometry: Geometry) -> Array:
    """For each image axis, what a trajectory in `units` is multiplied by."""
    check_choice("the trajectory's units", units, UNITS)
    sizes, fov_mm = (np.array(geometry.image_order(x), np.float32) for x in geometry.solved)
    if units == "1/m" and not fov_mm.all():
        raise InputError("a trajectory in 1/m needs a field of view, and the file gives none")
    factors = (np.ones_like(sizes), sizes, sizes / (2 * np.pi), fov_mm / 1000)
    return factors[UNITS.index(units)]


def in_cycles(repetitions: dict[int, Repetition], factors: Array) -> dict[int, Repetition]:
    return {
        rep: each if each.coord is None else replace(each, coord=each.coord * factors)
        for rep, each in repetitions.items()
    }


def check_reach(repetitions: dict[int, Repetition], shape: Shape) -> None:
    """Refuse a trajectory in other units, before a wrongly sized image takes memory."""
    coords = [each.coord for each in repetitions.values() if each.coord is not None]
    *kz, kx, ky = np.max([np.abs(coord).max(axis=(0, 1)) for coord in coords], axis=0)
    reaches = {"kx and ky": (max(kx, ky), shape[-2:])}
    if kz:
        reaches["kz"] = kz[0], shape[:1]
    for axes, (reach, sizes) in reaches.items():
        if not MIN_REACH * min(sizes) <= reach <= 0.75 * max(sizes) + 1:
            likely = "normalised" if reach < 0.71 else "radians" if reach < 4.5 else "1/m"
            raise InputError(
                f"the trajectory reaches {'only ' * bool(reach < min(sizes))}{reach:.4g} in {axes} "
                f"for a matrix size of {max(sizes)}, expected cycles/FOV (up to "
                f"{max(sizes) / 2:g}): if it is in other units, say so, as in --units {likely}"
            )
    check_undersampling(shape, sum(coord[..., 0].size for coord in coords))
