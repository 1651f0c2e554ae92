"""The input file of FORGE's `oscillateRecon`, read one problem at a time."""

import contextlib
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Self

import h5py
import numpy as np

from opkit.arrays import Array
from opkit.checks import InputError
from opkit.io.acquisitions import Acquisitions
from opkit.io.hdf5 import FlatArray, open_hdf5
from opkit.io.header import parse_header
from opkit.io.nifti import scanner_affine
from opkit.io.problem import Problem, ProblemKey, Repetition

KEY_COUNTERS = ["slice", "average", "contrast", "phase"]
PHASE_MAP_COUNTERS = {
    "rep": "repetition",
    "echo": "contrast",
    "phase": "phase",
    "avg": "average",
    "slice": "slice",
    "partition": "kspace_encode_step_2",
    "shot": "kspace_encode_step_1",
}
COORD_COLUMNS = {2: [0, 1], 3: [2, 0, 1]}  # the file has kx, ky, kz; images are (z, x, y)
TIME_COLUMN = 3
MIN_REACH = 1 / 6  # of the matrix size, where full resolution is 1 / 2


class ForgeFile(contextlib.AbstractContextManager["ForgeFile"]):
    """An open scan. Its structure is checked at once, and its values as they are read.

    Args:
        path: An ISMRMRD file with `SENSEMap` and, optionally, `FieldMap`, `PhaseMaps` and `v`.
        matrix: Sizes along x, y and z that override the header's. None keeps one.
        shots: If given, a file with another number of shots in a partition is refused.

    Attributes:
        problems: The keys of the problems that have readouts.
        shape: That of one image.
    """

    def __init__(
        self,
        path: str | PathLike[str],
        matrix: Sequence[int | None] = (None, None, None),
        shots: int | None = None,
    ) -> None:
        self.path = Path(path)
        with contextlib.ExitStack() as stack:
            self._file = stack.enter_context(open_hdf5(self.path, "an ISMRMRD file"))
            self._index(matrix)
            found = self._readouts.counts["kspace_encode_step_1"]
            if shots not in (None, found):
                raise InputError(f"the shot count given is {shots}, but the file has {found}")
            stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    @property
    def repetitions(self) -> int:
        return self._readouts.counts["repetition"]

    def basis(self) -> Array:
        """`v`, as (rep, column)."""
        v = self._required("v", "the temporal basis")
        columns = int(np.clip(v.size // self.repetitions, 1, self.repetitions))
        return FlatArray(v, {"column": columns, "rep": self.repetitions}).read().T

    def read(self, key: ProblemKey) -> Problem:
        chosen = self._chosen[key]
        reps = self._readouts.counters["repetition"][chosen]
        repetitions = {int(r): self._repetition(chosen[reps == r]) for r in np.unique(reps)}
        self._check_reach([repetition.coord for repetition in repetitions.values()])
        field_hz = None
        if self._field_map:
            field_hz = self._field_map.read(key.slice).reshape(self.shape) / (2 * np.pi)
        return Problem(self._maps.read(key.slice).reshape(-1, *self.shape), field_hz, repetitions)

    def affine(self, key: ProblemKey) -> Array:
        """NIfTI's affine for that problem's images."""
        head = self._readouts.heads[self._chosen[key][0]]
        return scanner_affine(head, self._matrix, self._fov_mm)

    def _index(self, matrix: Sequence[int | None]) -> None:
        xml, data = self._dataset("xml"), self._dataset("data")
        if xml is None or data is None or data.dtype.names != ("head", "traj", "data"):
            raise InputError(
                f"{self.path} is not an ISMRMRD file: it lacks /dataset/xml or /dataset/data"
            )
        if data.ndim != 1:
            raise InputError(f"/dataset/data has shape {data.shape}, expected a list of readouts")
        header = parse_header(xml)
        self._fov_mm = header.fov_mm
        self._matrix = [given or size for given, size in zip(matrix, header.matrix, strict=True)]
        x, y, z = self._matrix
        self.shape = (x, y) if z == 1 else (z, x, y)

        readouts = self._readouts = Acquisitions(data, header.counts)
        keys, starts = np.unique(readouts.counters[KEY_COUNTERS], return_index=True)
        self.problems = [ProblemKey(*key) for key in keys.tolist()]
        groups = np.split(np.arange(len(readouts.rows)), starts[1:])
        self._chosen = dict(zip(self.problems, groups, strict=True))

        slices, image = {"slice": readouts.counts["slice"]}, {"z": z, "x": x, "y": y}
        shots = {axis: readouts.counts[name] for axis, name in PHASE_MAP_COUNTERS.items()}
        maps = self._required("SENSEMap", "the coil maps")
        self._maps = FlatArray(maps, {**slices, "coil": readouts.coils, **image})
        self._field_map = self._optional_real("FieldMap", slices | image)
        self._phase_maps = self._optional_real("PhaseMaps", shots | image)
        if not len(self.shape) <= readouts.columns <= 4:
            raise InputError(
                f"the trajectory has {readouts.columns} columns, expected kx, ky, kz, t"
            )

    def _repetition(self, chosen: Array) -> Repetition:
        kspace, trajectory = self._readouts.read(chosen)
        times = shot_phase = None
        if trajectory[..., TIME_COLUMN:].any():
            times = trajectory[..., TIME_COLUMN]
            times = times[0] if (times == times[0]).all() else times
        if self._phase_maps:
            counters = self._readouts.counters[chosen][list(PHASE_MAP_COUNTERS.values())]
            *outer, partition, shot = np.array(counters.tolist()).T
            block = self._phase_maps.read(*(counter[0] for counter in outer))
            phases = block[partition, shot].reshape(-1, *self.shape)
            shot_phase = phases if phases.any() else None
        coord = trajectory[..., COORD_COLUMNS[len(self.shape)]]
        return Repetition(kspace, coord, times, shot_phase)

    def _check_reach(self, coords: list[Array]) -> None:
        *kz, kx, ky = np.max([np.abs(coord).max(axis=(0, 1)) for coord in coords], axis=0)
        reaches = {"kx and ky": (max(kx, ky), min(self.shape[-2:]))}
        if kz:
            reaches["kz"] = kz[0], self.shape[0]
        for axes, (reach, size) in reaches.items():
            if reach < MIN_REACH * size:
                raise InputError(
                    f"the trajectory reaches only {reach:.4g} in {axes} for a matrix size of "
                    f"{size}, expected cycles/FOV (up to {size / 2:g})"
                )

    def _dataset(self, name: str) -> h5py.Dataset | None:
        found = self._file.get(f"dataset/{name}")
        return found if isinstance(found, h5py.Dataset) and found.size else None

    def _required(self, name: str, meaning: str) -> h5py.Dataset:
        dataset = self._dataset(name)
        if dataset is None:
            raise InputError(f"{self.path} has no {name} array ({meaning})")
        return dataset

    def _optional_real(self, name: str, axes: dict[str, int]) -> FlatArray | None:
        dataset = self._dataset(name)
        return None if dataset is None else FlatArray(dataset, axes, real=True)
