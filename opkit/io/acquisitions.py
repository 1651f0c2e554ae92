"""The table of readouts in an ISMRMRD file: what each is for, and its samples."""

import contextlib
import threading
from collections.abc import Iterator
from typing import NamedTuple

import h5py
import numpy as np

from opkit.arrays import Array
from opkit.checks import InputError
from opkit.io.damage import LARGEST, reading

SCAN_BYTES = 2**25  # read at a time while indexing

# ISMRMRD's flags, as bit numbers from 1.
CALIBRATION, CALIBRATION_AND_IMAGING, REVERSE = 20, 21, 22
KINDS = {
    "noise": (19,),
    "dummy": (27,),
    "navigator": (23,),
    "phase correction": (24,),
    "feedback or correction": (26, 28, 29, 30, 31),
}
"""Readouts that are no part of an image. The first kind that matches is the readout's."""
COMPRESSED = (53, 54, 55, 56)

ORDER = [
    "slice",
    "average",
    "contrast",
    "phase",
    "set",
    "repetition",
    "kspace_encode_step_2",
    "kspace_encode_step_1",
    "segment",
]
HEAD_FIELDS = {
    *("flags", "idx", "number_of_samples", "active_channels", "trajectory_dimensions"),
    *("discard_pre", "discard_post", "center_sample", "sample_time_us", "encoding_space_ref"),
    *("position", "read_dir", "phase_dir", "slice_dir"),
}

_table_lock = threading.RLock()


class Readouts(NamedTuple):
    """Readouts of one length, without their discarded samples."""

    data: Array  # (coil, readout, sample)
    trajectory: Array  # (readout, sample, column)


class Acquisitions:
    """Only the headers stay in memory.

    Attributes:
        heads: By row of the file.
        rows: By kind: those of `KINDS`, `image`, `calibration` and `other encoding`, each sorted
            by its counters. A readout may be both image and calibration data.
    """

    def __init__(self, group: h5py.Group) -> None:
        self._group, self._table = group, None
        with self.table() as table:
            self.heads = _read_heads(table)
        self.counters = self.heads["idx"]
        order = np.lexsort([self.counters[name] for name in reversed(ORDER)])
        self.rows = {kind: order[chosen[order]] for kind, chosen in self._classify().items()}
        images = self.heads[self.rows["image"]]
        if not images.size:
            raise InputError("the file holds no image readouts")
        if flagged(images, *COMPRESSED).any():
            raise InputError("the file's readouts are compressed: convert it without compression")
        self.coils = common("coil counts", images["active_channels"])
        self.columns = common("trajectory widths", images["trajectory_dimensions"])
        self._check_distinct(self.rows["image"])

    @contextlib.contextmanager
    def table(self) -> Iterator[h5py.Dataset]:
        """Opening it takes a millisecond, so enter this around a series of reads."""
        with _table_lock, contextlib.ExitStack() as stack:
            if self._table is None:
                self._table = stack.enter_context(_open_table(self._group))
                stack.callback(setattr, self, "_table", None)
            yield self._table

    def lengths(self, rows: Array) -> Array:
        """The samples that each readout keeps."""
        heads = self.heads[rows]
        return heads["number_of_samples"].astype(int) - heads["discard_pre"] - heads["discard_post"]

    def select(self, rows: Array, **counters: int) -> Array:
        """Those of `rows` that have these counters."""
        for name, value in counters.items():
            rows = rows[self.counters[name][rows] == value]
        return rows

    def read(self, rows: Array) -> Readouts:
        common("lengths within one repetition", self.lengths(rows))
        common("trajectory widths", self.heads["trajectory_dimensions"][rows])
        first, last = rows.min(), rows.max()
        with reading(f"readouts {first} to {last}"), self.table() as table:
            if last - first < 2 * len(rows):  # HDF5 is slow to select rows one by one
                records = table[first : last + 1][rows - first]
            else:
                records = table[np.sort(rows)][np.argsort(np.argsort(rows))]
            data, trajectory = map(np.stack, zip(*map(_samples, rows, records), strict=True))
        for name, values in ("data", data), ("trajectory", trajectory):
            if (bad := ~(np.abs(values) <= LARGEST).all(axis=(1, 2))).any():
                raise InputError(
                    f"the {name} of readout {rows[bad][0]} holds NaN or infinite values, "
                    f"or ones above {LARGEST:g}"
                )
        return Readouts(np.ascontiguousarray(data.swapaxes(0, 1)), trajectory)

    def _classify(self) -> dict[str, Array]:
        kinds, left = {}, np.ones(len(self.heads), bool)
        for kind, flags in KINDS.items():
            kinds[kind] = left & flagged(self.heads, *flags)
            left &= ~kinds[kind]
        both = flagged(self.heads, CALIBRATION_AND_IMAGING)
        kinds["calibration"] = left & (both | flagged(self.heads, CALIBRATION))
        left &= both | ~kinds["calibration"]
        first_space = self.heads["encoding_space_ref"] == 0
        return {"image": left & first_space, **kinds, "other encoding": left & ~first_space}

    def _check_distinct(self, rows: Array) -> None:
        counters = self.counters[rows][ORDER]
        if (repeated := np.flatnonzero(counters[1:] == counters[:-1])).size:
            first, second = rows[repeated[0] : repeated[0] + 2]
            raise InputError(f"readouts {first} and {second} have the same counters")


def holds_readouts(group: h5py.Group) -> bool:
    if not ("data" in group and group.get("data", getclass=True) is h5py.Dataset):
        return False
    with _open_table(group) as table:
        return bool(table.size) and table.dtype.names == ("head", "traj", "data")


def flagged(heads: Array, *flags: int) -> Array:
    return heads["flags"].astype(np.uint64) & sum(1 << (flag - 1) for flag in flags) != 0


def common(what: str, values: Array) -> int:
    distinct = np.unique(values)
    if len(distinct) > 1:
        raise InputError(f"readouts have different {what}: {distinct[0]} and {distinct[-1]}")
    return int(distinct[0])


@contextlib.contextmanager
def _open_table(group: h5py.Group) -> Iterator[h5py.Dataset]:
    """Briefly, and alone: if two handles on a file have it open, closing the first crashes HDF5."""
    with _table_lock, contextlib.closing(group["data"].id) as table:
        yield h5py.Dataset(table, readonly=True)


def _read_heads(dataset: h5py.Dataset) -> Array:
    if dataset.ndim != 1:
        raise InputError(f"{dataset.name} has shape {dataset.shape}, expected a list of readouts")
    head, file_bytes = dataset.dtype["head"], dataset.file.id.get_filesize()
    if not set(head.names or ()) >= HEAD_FIELDS or not set(head["idx"].names or ()) >= set(ORDER):
        raise InputError(f"the readouts in {dataset.name} lack fields of ISMRMRD's header")
    if len(dataset) > file_bytes:
        raise InputError(f"{dataset.name} claims {len(dataset)} readouts, more than the file holds")
    # Asked for the headers alone, HDF5 reads every readout's samples anyway and never frees them.
    heads = np.empty(len(dataset), head)
    step = max(1, SCAN_BYTES * len(dataset) // file_bytes)
    for start in range(0, len(dataset), step):
        heads[start : start + step] = dataset[start : start + step]["head"]
    return heads


def _samples(row: int, record: Array) -> tuple[Array, Array]:
    head = record["head"]
    samples, coils = int(head["number_of_samples"]), int(head["active_channels"])
    columns = int(head["trajectory_dimensions"])
    for field, per_sample in ("data", 2 * coils), ("traj", columns):
        if record[field].size != samples * per_sample:
            raise InputError(
                f"readout {row} holds {record[field].size} numbers in its {field}, "
                f"but its header says {samples * per_sample}"
            )
    kept = slice(int(head["discard_pre"]), samples - int(head["discard_post"]))
    if kept.start >= kept.stop or not coils:
        raise InputError(f"readout {row} has no samples to keep")
    data = record["data"].astype(np.float32, copy=False).view(np.complex64)
    return data.reshape(coils, samples)[:, kept], record["traj"].reshape(samples, columns)[kept]
