"""`opkit dualdomain recon`: k-space files in, NIfTI out."""

from os import PathLike
from pathlib import Path

import numpy as np

from opkit.checks import InputError, check_shape
from opkit.io.array_files import read_array
from opkit.io.cohorts import check_same_shape
from opkit.io.nifti import write_volume
from opkit.io.staging import staged
from opkit.io.volumes import KSpaceVolume
from opkit.nets.checkpoint import load
from opkit.recipes.dualdomain.devices import memory_advice, torch_device
from opkit.simulation.low_field import crop_or_pad

NAMES = ("t1.nii.gz", "t2.nii.gz")
SLICES = 16  # that are read at once


@memory_advice("use a larger card, or the CPU")
def reconstruct(
    checkpoint: str | PathLike[str],
    t1: str | PathLike[str] | None,
    t2: str | PathLike[str] | None,
    output: str | PathLike[str],
    *,
    mask: str | PathLike[str] | None = None,
    maps: str | PathLike[str] | None = None,
    consistent: bool = False,
    device: str = "cpu",
    overwrite: bool = False,
) -> list[Path]:
    """Write each given contrast's magnitude, with axes (h, w, slice), and return their paths.

    T2's mask is the array file `mask`, else the T2 file's own, else wherever T2 is not zero.
    `maps` is an array file of coil maps, for an unrolled model.
    """
    model = load(checkpoint).to(torch_device(device))
    volumes = [None if path is None else KSpaceVolume(Path(path)) for path in (t1, t2)]
    present = [volume for volume in volumes if volume]
    if not present:
        raise InputError("neither T1 nor T2 was given")
    check_same_shape(present[0], target := present[-1])
    slices, coils, *shape = target.shape
    model.check_coils(coils)
    given = target.mask() if mask is None else read_array(mask)
    coil_maps = None if maps is None else read_array(maps)
    if coil_maps is not None and coil_maps.shape != target.shape[1:]:
        check_shape("maps", coil_maps.shape, target.shape, "that of the k-space, or of one slice")
    voxel_mm, header = np.ones(3), target.header()
    if header:
        matrix, fov_mm = header.recon if all(header.recon.matrix) else header.encoded
        shape = np.minimum(shape, matrix[:2]).tolist()  # drops readout oversampling
        voxel_mm = np.divide(fov_mm, matrix)
        voxel_mm[2] = header.slice_spacing_mm or voxel_mm[2]

    with staged(Path(output), NAMES, overwrite=overwrite) as scratch:
        parts = []
        for chosen in np.array_split(range(slices), -(-slices // SLICES)):
            k_t1, k_t2 = (np.stack([*map(v.read, chosen)]) if v else None for v in volumes)
            own = None if coil_maps is None else np.broadcast_to(coil_maps, target.shape)[chosen]
            pair = model.reconstruct(k_t1, k_t2, given, maps=own, consistent=consistent)
            parts.append([image for image in pair if image is not None])
        images = crop_or_pad(np.concatenate(parts, axis=1), (shape[0], shape[1]))
        affine = np.diag([*np.where(voxel_mm > 0, voxel_mm, 1), 1])
        names = [name for name, volume in zip(NAMES, volumes, strict=True) if volume]
        for name, image in zip(names, images, strict=True):
            write_volume(scratch / name, np.moveaxis(image, 0, -1), affine, "aligned")
    return [Path(output, name) for name in names]
