"""The input file of FORGE's `oscillateRecon`: ISMRMRD, with prepared arrays beside the readouts."""

from dataclasses import replace

import h5py
import numpy as np

from opkit.arrays import Array
from opkit.checks import InputError
from opkit.io.acquisitions import common
from opkit.io.hdf5 import FlatArray
from opkit.io.header import Space
from opkit.io.ismrmrd_file import IsmrmrdFile
from opkit.io.problem import Problem, ProblemKey
from opkit.io.scan import Matrix

ARRAYS = {"SENSEMap": "maps", "FieldMap": "field_hz", "PhaseMaps": "shot_phase", "v": "basis"}
PHASE_MAP_COUNTERS = {
    "rep": "repetition",
    "echo": "contrast",
    "phase": "phase",
    "avg": "average",
    "slice": "slice",
    "partition": "kspace_encode_step_2",
    "shot": "kspace_encode_step_1",
}


class ForgeFile(IsmrmrdFile):
    """Any ISMRMRD file, with whichever of `SENSEMap`, `FieldMap`, `PhaseMaps` and `v` it holds.

    Counters index those arrays, so a file that has any keeps its counters as they are.
    """

    def basis(self) -> Array | None:
        if "v" not in self._arrays:
            return None
        v = self._arrays["v"]
        columns = int(np.clip(v.size // self.repetitions, 1, self.repetitions))
        return FlatArray(v, {"column": columns, "rep": self.repetitions}).read().T

    def read(self, key: ProblemKey) -> Problem:
        problem = super().read(key)
        if self._maps:
            problem = replace(problem, maps=self._maps.read(key.slice).reshape(-1, *self.shape))
        if self._field_map:
            field = self._field_map.read(key.slice).reshape(self.shape)
            problem = replace(problem, field_hz=field / (2 * np.pi))
        for rep, rows in self._by_repetition(self._rows[key]).items() if self._phase_maps else ():
            phases = self._shot_phases(rows)
            problem.repetitions[rep] = replace(problem.repetitions[rep], shot_phase=phases)
        return problem

    def details(self) -> dict[str, str]:
        return super().details() | {"FORGE's arrays": ", ".join(self._arrays) or "none"}

    def _index(self, matrix: Matrix) -> None:
        found = {name: self._group.get(name) for name in ARRAYS}
        self._arrays = {
            name: array
            for name, array in found.items()
            if isinstance(array, h5py.Dataset) and array.size
        }
        self.holds = frozenset(ARRAYS[name] for name in self._arrays)
        super()._index(matrix)

        image = dict(zip("zxy", (1, *self.shape)[-3:], strict=True))
        slices = {"slice": self._count("slice")}
        shots = {axis: self._count(name) for axis, name in PHASE_MAP_COUNTERS.items()}
        self._maps = self._flat("SENSEMap", {**slices, "coil": self.coils, **image}, real=False)
        self._field_map = self._flat("FieldMap", slices | image, real=True)
        self._phase_maps = self._flat("PhaseMaps", shots | image, real=True)
        if self._phase_maps:
            common("set counters", self._readouts.counters["set"][self._readouts.rows["image"]])

    def _flat(self, name: str, axes: dict[str, int], *, real: bool) -> FlatArray | None:
        return FlatArray(self._arrays[name], axes, real=real) if name in self._arrays else None

    def _shot_phases(self, rows: Array) -> Array | None:
        assert self._phase_maps
        counters = self._readouts.counters[rows][list(PHASE_MAP_COUNTERS.values())]
        *outer, partition, shot = np.array(counters.tolist()).T
        block = self._phase_maps.read(*(counter[0] for counter in outer))
        phases = block[partition, shot].reshape(-1, *self.shape)
        return phases if phases.any() else None

    # Prepared maps lie on the encoded matrix, in the axis order of the stored trajectory.

    def _is_cartesian(self) -> bool:
        return not (self._has_maps and self._readouts.columns) and super()._is_cartesian()

    def _output_space(self) -> Space:
        prepared = "SENSEMap" in self._arrays and not self.cartesian
        return self._header.encoded if prepared else super()._output_space()

    @property
    def _has_maps(self) -> bool:
        return bool(self._arrays.keys() - {"v"})

    def _origin(self, counter: str) -> int:
        return 0 if self._arrays and counter != "set" else super()._origin(counter)

    def _count(self, counter: str) -> int:
        measured, limit = super()._count(counter), self._header.limits.get(counter)
        if not (self._arrays and limit):
            return measured
        if measured > limit.maximum + 1:
            raise InputError(
                f"a readout has {counter} {measured - 1}, "
                f"but the header's maximum is {limit.maximum}"
            )
        return limit.maximum + 1
