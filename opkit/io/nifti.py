"""Images as NIfTI files, and series as FORGE's pairs of them."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from nibabel.nifti1 import Nifti1Image

from opkit.arrays import Array, cis

LPS_TO_RAS = np.array([-1, -1, 1])
NIFTI_AXES = [1, 0, 2]  # y, x, z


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


def scanner_affine(head: Array, matrix: Sequence[int], fov_mm: Sequence[float]) -> Array:
    """From NIfTI's voxel indices to RAS millimetres. `matrix` and `fov_mm` are (x, y, z).

    x, y and z run along the readout's read, phase and slice directions, and its position is that
    of voxel N // 2. Where a file leaves the directions out, the axes are not rotated.
    """
    directions = np.stack([head["read_dir"], head["phase_dir"], head["slice_dir"]]) * LPS_TO_RAS
    if not np.allclose(directions @ directions.T, np.eye(3), atol=1e-2):
        directions = np.eye(3)[NIFTI_AXES]
    voxel_mm = np.divide(fov_mm, matrix)
    steps = directions * np.where(voxel_mm > 0, voxel_mm, 1)[:, None]
    affine = np.eye(4)
    affine[:3, :3] = steps[NIFTI_AXES].T
    affine[:3, 3] = np.nan_to_num(head["position"]) * LPS_TO_RAS - np.array(matrix) // 2 @ steps
    return affine
