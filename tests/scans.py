"""Small scans in FORGE's format, written by the `ismrmrd` package and not by opkit."""

import itertools
from dataclasses import dataclass

import h5py
import ismrmrd
import numpy as np

from tests.reference import noise, sense_matrix

HEADER = """<?xml version="1.0"?>
<ismrmrdHeader xmlns="http://www.ismrm.org/ISMRMRD"><encoding><vendorExtra>1</vendorExtra>
<encodedSpace><matrixSize><x>{x}</x><y>{y}</y><z>{z}</z></matrixSize>
<fieldOfView_mm><x>210</x><y>200</y><z>12</z></fieldOfView_mm></encodedSpace>
<encodingLimits><repetition><maximum>{last_rep}</maximum></repetition></encodingLimits>
</encoding></ismrmrdHeader>"""


@dataclass
class Scan:
    path: object
    truth: np.ndarray  # (slice, echo, rep, z, x, y)
    basis: np.ndarray  # (rep, rank)
    matrices: dict  # (slice, echo, rep) -> the dense model, at FORGE's scale


def write_scan(path, shape=(1, 7, 10), slices=1, echoes=1, reps=4, coils=4, samples=70):
    """Two shots in each partition, a rank of 2, and a basis that is not orthonormal."""
    rng = np.random.default_rng(0)
    nz, nx, ny = shape
    maps = noise(rng, slices, coils, *shape, dtype=complex)
    field = rng.uniform(-300, 600, (slices, *shape))
    phases = rng.uniform(-3, 3, (reps, echoes, 1, 1, slices, nz, 2, *shape))
    basis = noise(rng, reps, 2, dtype=complex)
    U = noise(rng, slices, echoes, 2, *shape, dtype=complex)
    truth = np.einsum("rl,sel...->ser...", basis.conj(), U)
    times = np.linspace(0.001, 0.009, samples, dtype=np.float32)

    readouts, matrices = [], {}
    for s, echo, rep, partition, shot in itertools.product(
        *map(range, (slices, echoes, reps, nz, 2))
    ):
        kx, ky = (rng.uniform(-0.5, 0.5, (samples, 2)) * (nx, ny)).astype(np.float32).T
        kz = np.full(samples, partition - nz // 2, np.float32)
        phase = phases[rep, echo, 0, 0, s, partition, shot]
        coord = np.stack([kz, kx, ky], axis=1)[None]
        matrix = sense_matrix(maps[s], coord, times, field[s] / 2 / np.pi, phase[None])
        matrix *= np.sqrt(nx * ny * nz)
        matrices.setdefault((s, echo, rep), []).append(matrix)
        data = (matrix @ truth[s, echo, rep].ravel()).reshape(coils, -1).astype(np.complex64)
        readout = ismrmrd.Acquisition.from_array(data, np.stack([kx, ky, kz, times], axis=1))
        counters = readout.idx
        counters.slice, counters.contrast, counters.repetition = s, echo, rep
        counters.kspace_encode_step_1, counters.kspace_encode_step_2 = shot, partition
        readouts.append(readout)

    with ismrmrd.Dataset(path) as dataset:
        dataset.write_xml_header(HEADER.format(x=nx, y=ny, z=nz, last_rep=reps - 1).encode())
        for index in rng.permutation(len(readouts)):
            dataset.append_acquisition(readouts[index])
        arrays = {"SENSEMap": maps, "FieldMap": field, "PhaseMaps": phases, "v": basis.T}
        for name, array in arrays.items():
            dataset.append_array(name, np.ascontiguousarray(array))
    return Scan(path, truth, basis, {key: np.vstack(parts) for key, parts in matrices.items()})


def edit(path, name, change):
    """Replace a dataset by `change` of its contents, or delete it if that is None."""
    with h5py.File(path, "r+") as file:
        dtype, contents = file["dataset"][name].dtype, change(file["dataset"][name][()])
        del file["dataset"][name]
        if contents is not None:
            keep = name in ("data", "xml")
            file["dataset"].create_dataset(name, data=contents, dtype=dtype if keep else None)


def each_readout(field, change):
    """An edit of `data` that passes every readout's `traj` or `data` through `change`."""

    def apply(records):
        for record in records:
            record[field] = change(record[field]).astype(np.float32).ravel()
        return records

    return apply
