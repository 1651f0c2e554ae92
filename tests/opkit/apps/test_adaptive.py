import numpy as np
import pytest
import scipy.ndimage

import opkit
from opkit.apps.wavelet import UndecimatedHaar
from opkit.simulation import phantom
from tests.reference import error, noise

QUIET = {"prior": "adaptive", "show_pbar": False}


@pytest.mark.parametrize("shape", [(7, 10), (4, 5, 6)])
@pytest.mark.parametrize("scale", [1, 1e-9])
def test_matches_a_dense_solve(rng, shape, scale):
    W, size = UndecimatedHaar(shape, tuple(range(len(shape)))), np.prod(shape)
    bands = np.stack([W(voxel.reshape(shape)) for voxel in np.eye(size)], axis=-1)
    shares = (np.abs(bands) ** 2).reshape(len(bands), -1).sum(axis=1) / size
    guide, y = noise(rng, 2, *shape)
    energy = (np.abs(W(guide)).T ** 2 / shares).T
    weights = 0.5 / scipy.ndimage.uniform_filter(energy, [1] + [5] * len(shape))
    matrix = bands.reshape(-1, size)
    expected = np.linalg.solve(np.eye(size) + matrix.T * weights.ravel() @ matrix, y.ravel())
    app = opkit.SenseRecon(
        opkit.Mask(shape, True), y * scale, 0.5 * scale**2, x0=guide * scale, **QUIET
    )
    assert error(app.run().ravel(), expected * scale) < 1e-4


def test_removes_a_column_of_noise_and_keeps_one_of_signal(rng):
    basis = np.linalg.qr(noise(rng, 6, 2)).Q
    M = opkit.LowRank([opkit.Mask((48, 48), True)] * 6, basis)
    truth = np.stack([phantom.head(48), np.zeros((48, 48))])
    y = M(truth) + 0.05 * noise(rng, *M.oshape) / 2**0.5
    first = M.H(y)
    U = opkit.LowRankRecon(M, y, 1.5 * 0.05**2, x0=first, **QUIET).run()
    assert error(U[0], truth[0]) < 0.7 * error(first[0], truth[0])
    assert np.linalg.norm(U[1]) < 0.45 * np.linalg.norm(first[1])
