"""Generated folders in the layouts of BraTS, M4Raw and fastMRI, and a model that trains at once."""

import h5py
import nibabel
import numpy as np
import sigpy as sp
import torch

import opkit
from opkit.simulation import phantom
from tests.reference import noise

TINY = {
    "lhfp.widths": [4],
    "lhfp.bottleneck": 4,
    "hafnet.widths": [4, 8],
    "hafnet.bottleneck": 8,
    "hafnet.depths": [1, 3],
    "hafnet.heads": [1, 2],
    "hafnet.shallow_levels": 1,
    "hafnet.window": 4,
    "data.size": 24,
    "training.epochs": [1, 1, 2],
    "training.batch_size": 2,
    "training.hafnet_crop": 16,
}
TINY_FLAGS = "--preset compact " + " ".join(
    f"--set {k}={v}".replace(", ", ",") for k, v in TINY.items()
)


def tiny(**changes):
    changes = {name.replace("__", "."): value for name, value in changes.items()}
    return opkit.nets.preset("compact").updated(TINY | changes)


TINY_UNROLLED = {
    "hafnet.widths": [2, 4],
    "hafnet.depths": [0, 1],
    "hafnet.heads": [1, 1],
    "unrolled.cascades": 2,
    "unrolled.strips": [8, 16],
    "data.size": 24,
    "training.epochs": [2],
    "training.passes": 2,
    "training.batch_size": 2,
}


def tiny_unrolled(**changes):
    changes = {name.replace("__", "."): value for name, value in changes.items()}
    return opkit.nets.preset("unrolled").updated(TINY_UNROLLED | changes)


def perturbed(model, deviation=0.05):
    """As if trained: no layer is left at zero."""
    generator = torch.Generator().manual_seed(0)
    for parameter in model.parameters():
        parameter.data += deviation * torch.randn(parameter.shape, generator=generator)
    model.finished = True
    return model.eval()


def write_brats(folder, subjects, pattern="{0}/{0}_{1}.nii.gz", names=("t1", "t2"), slices=3):
    """The last slice of each volume is empty."""
    for number, subject in enumerate(subjects):
        for name, image in zip(names, phantom.t1_and_t2(26), strict=True):
            volume = np.stack([np.roll(image, number + z, 0) for z in range(slices)], axis=-1) * 900
            volume[..., -1] = 0
            path = folder / pattern.format(subject, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            nibabel.Nifti1Image(volume.astype(np.int16), np.eye(4)).to_filename(path)
    return folder


def write_kspace(path, kspace, header=None, mask=None, **attributes):
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["kspace"] = kspace.astype(np.complex64)
        file.attrs.update(attributes)
        for name, value in ("ismrmrd_header", header), ("mask", mask):
            if value is not None:
                file[name] = value


def write_m4raw(folder, studies, header=None, size=26, slices=2, sigma=0.05):
    """Three noisy four-coil repetitions of each contrast, whose phase drifts."""
    rng = np.random.default_rng(0)
    t1, t2 = phantom.t1_and_t2(size)
    for study in studies:
        for contrast, image in ("T1", t1), ("T2", t2), ("FLAIR", t2):
            clean = sp.fft(np.stack([phantom.coil_maps(size, 4) * image] * slices), axes=(-2, -1))
            for rep in 1, 2, 3:
                kspace = clean * np.exp(2j * rep) + sigma * noise(rng, *clean.shape)
                write_kspace(folder / f"{study}_{contrast}{rep:02d}.h5", kspace, header)
    return folder
