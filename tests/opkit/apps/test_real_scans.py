import ismrmrd
import numpy as np
import sigpy.mri

import opkit
from tests.reference import error


def test_brain_agrees_with_sigpy(reference_data):
    kspace = np.load(reference_data / "brain8" / "cartesian_ksp.npy")
    maps = sigpy.mri.app.EspiritCalib(kspace, show_pbar=False).run()
    A = opkit.Sense(maps, mask=kspace.any(axis=0))
    theirs = sigpy.mri.app.SenseRecon(kspace, maps, max_iter=30, show_pbar=False).run()
    assert error(opkit.SenseRecon(A, kspace, max_iter=30, show_pbar=False).run(), theirs) < 0.01

    # SigPy's penalty is lamda/2 |x|^2, which is one more block of the model here.
    ridge = opkit.Vstack([A, 0.1 * opkit.Mask(A.ishape, True)])
    y = np.concatenate([kspace.ravel(), np.zeros(maps[0].size, kspace.dtype)])
    theirs = sigpy.mri.app.SenseRecon(kspace, maps, 0.01, max_iter=80, show_pbar=False).run()
    assert error(opkit.SenseRecon(ridge, y, max_iter=200, show_pbar=False).run(), theirs) < 0.01


def test_another_tools_spiral_gives_a_clean_image(reference_data):
    path = reference_data / "spiral_mrd" / "signals_spiralout_clean_slc30.h5"
    with ismrmrd.Dataset(path, mode="r") as dataset:
        shots = [dataset.read_acquisition(index) for index in range(1, 16)]
    y = np.stack([shot.data for shot in shots], axis=1)
    maps, coord = np.ones((1, 220, 220), "c8"), np.stack([shot.traj[:, :2] for shot in shots])
    A = opkit.Sense(maps, coord=coord)
    x = opkit.SenseRecon(A, y, show_pbar=False).run()
    air = x[5:17, 90:130]  # beside the head, inside the circle that a spiral supports
    theirs = sigpy.mri.app.SenseRecon(y, maps, coord=coord, max_iter=50, show_pbar=False).run()
    assert error(x, theirs) < 0.01
    assert error(A(x), y) < 0.01
    assert np.abs(air).mean() < 0.02 * np.percentile(np.abs(x), 99)
