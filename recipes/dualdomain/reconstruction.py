"""`opkit dualdomain recon`: k-space files in, NIfTI out."""

from os import PathLike
from pathlib import Path

import numpy as np

from opkit.io.array_files import read_array
from opkit.io.cohorts import check_same_shape
from opkit.io.nifti import write_volume
from opkit.io.staging import staged
from opkit.io.volumes import KSpaceVolume
from opkit.nets.checkpoint import load
from opkit.recipes.dualdomain.devices import torch_device
from opkit.simulation.low_field import crop_or_pad

NAMES = ("t1.nii.gz", "t2.nii.gz")


def reconstruct(
    checkpoint: str | PathLike[str],
    t1: str | PathLike[str],
    t2: str | PathLike[str],
    output: str | PathLike[str],
    *,
    mask: str | PathLike[str] | None = None,
    consistent: bool = False,
    device: str = "cpu",
    overwrite: bool = False,
) -> list[Path]:
    """Write both magnitudes, with axes (h, w, slice), and return their paths.

    T2's mask is the array file `mask`, else the T2 file's own, else wherever T2 is not zero.
    """
    model = load(checkpoint).to(torch_device(device))
    guide, target = KSpaceVolume(Path(t1)), KSpaceVolume(Path(t2))
    check_same_shape(guide, target)
    slices, coils, *shape = target.shape
    model.check_coils(coils)
    given = target.mask() if mask is None else read_array(mask)
    voxel_mm, header = np.ones(3), target.header()
    if header:
        matrix, fov_mm = header.recon if all(header.recon.matrix) else header.encoded
        shape = np.minimum(shape, matrix[:2]).tolist()  # drops readout oversampling
        voxel_mm = np.divide(fov_mm, matrix)
        voxel_mm[2] = header.slice_spacing_mm or voxel_mm[2]

    with staged(Path(output), NAMES, overwrite=overwrite) as scratch:
        pairs = []
        for index in range(slices):
            k_t1, k_t2 = guide.read(index)[None], target.read(index)[None]
            pairs.append(
                np.concatenate(model.reconstruct(k_t1, k_t2, given, consistent=consistent))
            )
        images = crop_or_pad(np.stack(pairs, axis=1), (shape[0], shape[1]))
        affine = np.diag([*np.where(voxel_mm > 0, voxel_mm, 1), 1])
        for name, volume in zip(NAMES, images, strict=True):
            write_volume(scratch / name, np.moveaxis(volume, 0, -1), affine, "aligned")
    return [Path(output, name) for name in NAMES]
