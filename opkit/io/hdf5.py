"""Opening HDF5 files, and reading ISMRMRD's arrays as flat buffers."""

import math
from pathlib import Path

import h5py
import numpy as np

from opkit.arrays import Array, as_finite
from opkit.checks import InputError


def open_hdf5(path: Path, expected: str) -> h5py.File:
    if not path.is_file():
        raise InputError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} is not {expected}: it is not an HDF5 file")
    try:
        return h5py.File(path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error}") from error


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
        values = self._read_range((), int(first), int(first) + math.prod(block))
        if values.dtype.names == ("real", "imag"):
            values = values["real"] + 1j * values["imag"]
        if self.real and np.iscomplexobj(values) and not values.imag.any():
            values = values.real
        return as_finite(self.name, values, real=self.real).reshape(block)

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
