"""The table of readouts in an ISMRMRD file: which hold image data, and their samples."""

import h5py
import ismrmrd
import numpy as np

from opkit.arrays import Array, as_finite
from opkit.checks import InputError
from opkit.io.header import LIMITS

SCAN_BYTES = 2**25  # read at a time while indexing
NOT_IMAGE_DATA = (
    ismrmrd.ACQ_IS_NOISE_MEASUREMENT,
    ismrmrd.ACQ_IS_NAVIGATION_DATA,
    ismrmrd.ACQ_IS_PHASECORR_DATA,
    ismrmrd.ACQ_IS_HPFEEDBACK_DATA,
    ismrmrd.ACQ_IS_DUMMYSCAN_DATA,
    ismrmrd.ACQ_IS_RTFEEDBACK_DATA,
    ismrmrd.ACQ_IS_SURFACECOILCORRECTIONSCAN_DATA,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION_REFERENCE,
    ismrmrd.ACQ_IS_PHASE_STABILIZATION,
)
ORDER = [
    "slice",
    "average",
    "contrast",
    "phase",
    "repetition",
    "kspace_encode_step_2",
    "kspace_encode_step_1",
    "segment",
]


class Acquisitions:
    """The image readouts, sorted by their counters. Only their headers stay in memory."""

    def __init__(self, dataset: h5py.Dataset, counts: dict[str, int]) -> None:
        self.dataset = dataset
        heads = _read_heads(dataset)
        rows = np.flatnonzero(_is_image_data(heads))
        if not rows.size:
            raise InputError("the file holds no image readouts")
        self.rows = rows[np.lexsort([heads["idx"][name][rows] for name in reversed(ORDER)])]
        self.heads = heads[self.rows]
        self.counters = self.heads["idx"]
        self.counts = {name: self._count(name, counts.get(name)) for name in LIMITS}
        self.coils = _common("coil counts", self.heads["active_channels"])
        self.columns = _common("trajectory widths", self.heads["trajectory_dimensions"])
        _common("set counters", self.counters["set"])
        repeated = np.flatnonzero(self.counters[ORDER][1:] == self.counters[ORDER][:-1])
        if repeated.size:
            first, second = self.rows[repeated[0] : repeated[0] + 2]
            raise InputError(f"readouts {first} and {second} have the same counters")

    def read(self, chosen: Array) -> tuple[Array, Array]:
        """Data (coil, readout, sample) and trajectory (readout, sample, column) of `chosen`."""
        rows = self.rows[chosen]
        records = self.dataset[np.sort(rows)][np.argsort(np.argsort(rows))]
        data, trajectory = zip(*map(self._samples, rows, records), strict=True)
        _common("lengths within one repetition", np.array([len(part) for part in trajectory]))
        return np.stack(data, axis=1), np.stack(trajectory)

    def _samples(self, row: int, record: Array) -> tuple[Array, Array]:
        head, samples = record["head"], int(record["head"]["number_of_samples"])
        for field, per_sample in ("data", 2 * self.coils), ("traj", self.columns):
            if record[field].size != samples * per_sample:
                raise InputError(
                    f"readout {row} holds {record[field].size} numbers in its {field}, "
                    f"but its header says {samples * per_sample}"
                )
        kept = slice(int(head["discard_pre"]), max(0, samples - int(head["discard_post"])))
        data = record["data"].astype(np.float32, copy=False).view(np.complex64)
        trajectory = record["traj"].reshape(samples, self.columns)
        return (
            as_finite(f"the data of readout {row}", data.reshape(self.coils, samples)[:, kept]),
            as_finite(f"the trajectory of readout {row}", trajectory[kept]),
        )

    def _count(self, counter: str, limit: int | None) -> int:
        highest = int(self.counters[counter].max())
        if limit is not None and highest >= limit:
            raise InputError(
                f"a readout has {counter} {highest}, but the header's maximum is {limit - 1}"
            )
        return limit or highest + 1


def _read_heads(dataset: h5py.Dataset) -> Array:
    # Asked for the headers alone, HDF5 reads every readout's samples anyway and never frees them.
    heads = np.empty(len(dataset), dataset.dtype["head"])
    step = max(1, SCAN_BYTES * len(dataset) // dataset.file.id.get_filesize())
    for start in range(0, len(dataset), step):
        heads[start : start + step] = dataset[start : start + step]["head"]
    return heads


def _is_image_data(heads: Array) -> Array:
    def flagged(*flags: int) -> Array:
        return heads["flags"] & sum(1 << (flag - 1) for flag in flags) != 0

    calibration = flagged(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION)
    calibration &= ~flagged(ismrmrd.ACQ_IS_PARALLEL_CALIBRATION_AND_IMAGING)
    return ~flagged(*NOT_IMAGE_DATA) & ~calibration & (heads["encoding_space_ref"] == 0)


def _common(what: str, values: Array) -> int:
    distinct = np.unique(values)
    if len(distinct) > 1:
        raise InputError(f"readouts have different {what}: {distinct[0]} and {distinct[-1]}")
    return int(distinct[0])
