"""One contrast of one scan, as a NIfTI image or as k-space. Slices are read when asked for."""

import contextlib
import functools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import nibabel
import numpy as np
from nibabel.filebasedimages import ImageFileError
from nibabel.spatialimages import HeaderDataError

from opkit.arrays import Array, as_finite
from opkit.checks import InputError, Shape
from opkit.io.array_files import read_array
from opkit.io.damage import as_measured
from opkit.io.hdf5 import open_hdf5, stored
from opkit.io.header import Header, parse_header

CACHED_VOLUMES = 16  # one slice of a compressed file costs almost as much as all of them


@dataclass(frozen=True)
class ImageVolume:
    """A 3-D NIfTI file, with slices along its last axis."""

    path: Path
    is_kspace = False

    @functools.cached_property
    def shape(self) -> Shape:
        """(slice, coil, h, w)"""
        with _open_nifti(self.path) as image:
            shape = image.shape
        if len(shape) < 3 or set(shape[3:]) - {1}:
            raise InputError(f"{self.path} has shape {shape}, expected a 3-D volume")
        return shape[2], 1, *shape[:2]

    def axes(self) -> Array:
        """(3, 3): the step in millimetres along each voxel axis."""
        with _open_nifti(self.path) as image:
            return image.affine[:3, :3]

    def read(self, index: int) -> Array:
        voxels = _voxels(self.path, self.path.stat().st_mtime_ns)
        return as_finite(str(self.path), voxels[:, :, index]).reshape(self.shape[1:])


@functools.lru_cache(CACHED_VOLUMES)
def _voxels(path: Path, _modified: int) -> Array:
    with _open_nifti(path) as image:
        return np.asarray(image.dataobj)


@contextlib.contextmanager
def _open_nifti(path: Path) -> Iterator[Any]:
    try:
        yield nibabel.load(path, mmap=False)
    except (ImageFileError, HeaderDataError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"cannot read {path} as NIfTI: {error}") from error


@dataclass(frozen=True)
class KSpaceVolume:
    """Centred k-space, (slice, coil, h, w) or (slice, h, w): fastMRI or M4Raw HDF5, or `.npy`."""

    path: Path
    is_kspace = True

    @functools.cached_property
    def shape(self) -> Shape:
        """(slice, coil, h, w)"""
        with self._open() as contents:
            kspace = contents.get("kspace")
            if not isinstance(kspace, np.ndarray | h5py.Dataset):
                raise InputError(f"{self.path} has no kspace dataset")
            if kspace.ndim not in (3, 4) or kspace.dtype.kind != "c" or not kspace.size:
                raise InputError(
                    f"{self.path} holds {kspace.dtype} of shape {kspace.shape}, "
                    "expected complex k-space (slice, coil, h, w)"
                )
            if isinstance(kspace, h5py.Dataset):
                stored(kspace)
            return len(kspace), kspace.shape[1] if kspace.ndim == 4 else 1, *kspace.shape[-2:]

    def read(self, index: int) -> Array:
        shape = self.shape[1:]
        with self._open() as contents:
            kspace = as_measured(f"slice {index} of {self.path}", contents["kspace"][index])
            return kspace.astype(np.complex64).reshape(shape)

    def mask(self) -> Array | None:
        """The lines that were sampled, in a file that is already undersampled."""
        with self._open() as contents:
            return contents["mask"][()] if "mask" in contents else None

    def header(self) -> Header | None:
        with self._open() as contents:
            xml = contents.get("ismrmrd_header")
            return None if xml is None else parse_header(xml)

    def attribute(self, name: str) -> str:
        with self._open() as contents:
            value = getattr(contents, "attrs", {}).get(name, "")
        return value.decode(errors="replace") if isinstance(value, bytes) else str(value)

    def _open(self) -> contextlib.AbstractContextManager[Any]:
        if self.path.suffix.lower() == ".npy":
            return contextlib.nullcontext({"kspace": read_array(self.path)})
        return open_hdf5(self.path, "a k-space file")


Volume = ImageVolume | KSpaceVolume
