"""Opening HDF5 files, and reading ISMRMRD's arrays as flat buffers."""

import contextlib
import io
import math
from collections.abc import Iterator
from os import PathLike
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from opkit.arrays import Array
from opkit.checks import InputError
from opkit.io.damage import DEFLATE_RATIO, as_measured, reading


@contextlib.contextmanager
def open_hdf5(path: Path, expected: str) -> Iterator[h5py.File]:
    """For a block that only reads."""
    with reading(path), opened(path, expected) as file:
        yield file


def opened(path: Path, expected: str) -> h5py.File:
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not {expected}: it is not an HDF5 file")
    return h5py.File(path)


def stored(dataset: h5py.Dataset) -> h5py.Dataset:
    """`dataset`, unless it claims more values than its file could hold."""
    if dataset.nbytes > DEFLATE_RATIO * dataset.file.id.get_filesize():
        raise InputError(f"{dataset.name} claims shape {dataset.shape}, more than the file holds")
    return dataset


@contextlib.contextmanager
def writing(path: str | PathLike[str], mode: str) -> Iterator[h5py.File]:
    """`mode` is `x` or `r+`. Use it in an `uninterrupted` function.

    HDF5 crashes after a write has failed, so it is never told, and the error is raised at the end.
    """
    with _Unfailing(path, f"{mode[0]}+") as disk:
        try:
            with h5py.File(disk, mode, track_order=True) as file:
                yield file
        finally:
            if disk.error:
                raise OSError(disk.error.errno, disk.error.strerror, str(path))


class _Unfailing(io.FileIO):
    error: OSError | None = None

    def write(self, data: Any) -> int:
        left = whole = memoryview(data).cast("B")
        try:
            while left:
                left = left[super().write(left) :]
        except OSError as error:
            self.error = error
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return 0


class FlatArray:
    """A dataset taken as a buffer in C order with the given axes, whatever shape it has on disk."""

    def __init__(self, dataset: h5py.Dataset, axes: dict[str, int], *, real: bool = False) -> None:
        self.dataset, self.shape, self.real = dataset, tuple(axes.values()), real
        self.name = Path(dataset.name).name
        if dataset.size != math.prod(self.shape):
            raise InputError(
                f"{self.name} holds {dataset.size} values, expected {math.prod(self.shape)} "
                f"for ({', '.join(axes)}) = {self.shape}"
            )

    def read(self, *index: int) -> Array:
        """The block at `index` on the leading axes. Nothing else is read."""
        block = self.shape[len(index) :]
        first = np.ravel_multi_index((*index, *[0] * len(block)), self.shape)
        with reading(self.name), np.errstate(invalid="ignore"):
            values = self._read_range((), int(first), int(first) + math.prod(block))
            if values.dtype.names == ("real", "imag"):
                values = values["real"] + 1j * values["imag"]
        if self.real and np.iscomplexobj(values) and not values.imag.any():
            values = values.real
        return as_measured(self.name, values, real=self.real).reshape(block)

    def _read_range(self, prefix: tuple[int, ...], start: int, stop: int) -> Array:
        """Flat elements `start` to `stop` of dataset[prefix], in a few rectangular reads."""
        if not self.dataset.shape:
            return np.ravel(self.dataset[()])
        row = math.prod(self.dataset.shape[len(prefix) + 1 :])
        parts = []
        while start < stop:
            index, offset = divmod(start, row)
            if offset or stop - start < row:
                end = min(row, stop - index * row)
                parts.append(self._read_range((*prefix, index), offset, end))
            else:
                parts.append(self.dataset[(*prefix, slice(index, stop // row))].ravel())
            start += parts[-1].size
        return np.concatenate(parts)
