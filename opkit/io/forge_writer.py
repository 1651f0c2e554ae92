"""Writing a scan in the format that `ForgeFile` reads."""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike

import h5py
import numpy as np

from opkit.arrays import Array
from opkit.checks import InputError
from opkit.io.hdf5 import writing
from opkit.io.header import LIMITS, Space, format_header
from opkit.io.ismrmrd_file import COORD_COLUMNS, TIME_COLUMN
from opkit.io.problem import Problem, Repetition
from opkit.io.staging import uninterrupted

COMPLEX = np.dtype([("real", "<f8"), ("imag", "<f8")])
MAX_SAMPLES = 2**16 - 1


@uninterrupted
def write_forge(
    path: str | PathLike[str],
    slices: Sequence[Problem],
    fov_mm: tuple[float, float, float],
    arrays: Mapping[str, Array],
    *,
    maps: bool = True,
) -> None:
    """Write `slices` as axial, adjacent slabs, each with a field of view of `fov_mm` (x, y, z).

    `arrays` are stored beside them, in C order: pass `{"v": basis.T}` for the temporal basis.
    `maps=False` leaves the coil maps out. The file must not exist yet.
    """
    *depth, x, y = shape = slices[0].shape
    readouts = [
        (index, rep, repetition)
        for index, problem in enumerate(slices)
        for rep, repetition in problem.repetitions.items()
    ]
    records = np.concatenate([_records(*readout, fov_mm[2]) for readout in readouts])
    counts = {name: int(records["head"]["idx"][name].max()) + 1 for name in LIMITS}
    contents = dict(arrays)
    if maps:
        contents["SENSEMap"] = np.stack([problem.maps for problem in slices])
    if any(problem.field_hz is not None for problem in slices):
        fields = [np.zeros(shape) if p.field_hz is None else p.field_hz for p in slices]
        contents["FieldMap"] = 2 * np.pi * np.stack(fields)
    if any(repetition.shot_phase is not None for *_, repetition in readouts):
        axes = counts["repetition"], len(slices), counts["kspace_encode_step_1"]
        phases = contents["PhaseMaps"] = np.zeros((*axes, *shape))
        for index, rep, repetition in readouts:
            if repetition.shot_phase is not None:
                phases[rep, index, : len(repetition.shot_phase)] = repetition.shot_phase

    xml = format_header(Space((x, y, *(depth or [1])), fov_mm), counts)
    with writing(path, "x") as file:
        group = file.create_group("dataset")
        group.create_dataset("xml", data=[xml], dtype=h5py.string_dtype("ascii"))
        group.create_dataset("data", data=records, maxshape=(None,))
        for name, array in contents.items():
            is_complex = name in ("SENSEMap", "v") or np.iscomplexobj(array)
            values = np.ascontiguousarray(array, complex if is_complex else float)
            # The leading axis is ISMRMRD's: it counts the arrays stored under one name.
            group[name] = (values.view(COMPLEX) if is_complex else values)[None]


def _records(index: int, rep: int, repetition: Repetition, thickness_mm: float) -> Array:
    coils, shots, samples = repetition.kspace.shape
    if samples > MAX_SAMPLES:
        raise InputError(f"a readout has {samples} samples; ISMRMRD holds at most {MAX_SAMPLES}")
    if repetition.coord is None:
        raise InputError("a repetition has no coord, which FORGE's format needs")
    trajectory = np.zeros((shots, samples, 4), np.float32)
    trajectory[..., COORD_COLUMNS[repetition.coord.shape[-1]]] = repetition.coord
    if repetition.times is not None:
        trajectory[..., TIME_COLUMN] = repetition.times

    # Importing it is slow, turns on every warning in the process, and gives some on Python 3.14.
    with warnings.catch_warnings(record=True, action="ignore"):
        from ismrmrd.hdf5 import acquisition_dtype

    records = np.zeros(shots, acquisition_dtype)
    head = records["head"]
    head["version"], head["number_of_samples"], head["trajectory_dimensions"] = 1, samples, 4
    head["available_channels"] = head["active_channels"] = coils
    head["read_dir"], head["phase_dir"], head["slice_dir"] = [0, 1, 0], [-1, 0, 0], [0, 0, 1]
    head["position"] = [0, 0, index * thickness_mm]
    head["idx"]["slice"], head["idx"]["repetition"] = index, rep
    head["idx"]["kspace_encode_step_1"] = np.arange(shots)
    for shot in range(shots):
        data = repetition.kspace[:, shot].astype(np.complex64).ravel()
        records["traj"][shot], records["data"][shot] = trajectory[shot].ravel(), data.view("f4")
    return records
