"""Images as NIfTI files, and series as FORGE's pairs of them."""

from os import PathLike
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Image

from opkit.arrays import Array, cis


def image_names(label: str) -> tuple[str, str]:
    return f"img_{label}_mag.nii", f"img_{label}_phs.nii"


def write_series(folder: Path, label: str, series: Array, affine: Array) -> None:
    """Write `series`, (rep, x, y) or (rep, z, x, y), with NIfTI's axes (y, x, z, rep)."""
    volumes = series.reshape(len(series), -1, *series.shape[-2:]).T
    for name, part in zip(image_names(label), (np.abs(volumes), np.angle(volumes)), strict=True):
        write_volume(folder / name, part, affine, "scanner")


def write_volume(path: Path, values: Array, affine: Array, space: str) -> None:
    image = Nifti1Image(values.astype(np.float32), affine)
    image.set_qform(affine, space)
    image.set_sform(affine, space)
    image.header.set_xyzt_units("mm")
    image.to_filename(path)


def read_series(folder: str | PathLike[str], label: str) -> Array:
    """The complex series (rep, z, x, y) in a pair of files."""
    magnitude, phase = (
        np.asarray(Nifti1Image.from_filename(Path(folder, name)).dataobj).T
        for name in image_names(label)
    )
    return magnitude * cis(phase)
