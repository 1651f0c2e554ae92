import numpy as np
import pytest
import sigpy as sp

from opkit.io.cohorts import find_scans
from opkit.nets.config import Augmentation, DataConfig, TrainingConfig
from opkit.recipes.dualdomain.samples import Slices
from opkit.recipes.dualdomain.splits import split
from opkit.simulation import line_mask, phantom
from tests.cohorts import write_brats, write_m4raw
from tests.reference import error

EVERY_CHANGE = Augmentation(geometry=1, contrast=1, phase=1, noise=1, mask=1)


def magnitude(kspace):
    return np.linalg.norm(sp.ifft(kspace, axes=(-2, -1)), axis=1)


@pytest.mark.parametrize("axis", [-1, -2])
def test_t1_is_noisy_and_t2_is_masked_after_its_noise(tmp_path, axis):
    scans = find_scans(write_brats(tmp_path, ["a"]))
    measured, kspace, image = Slices(scans, DataConfig(size=120, axis=axis))[0]
    mask = np.broadcast_to(np.expand_dims(line_mask(120, 4, 0.1), -3 - axis), (120, 120))
    assert error(image, sp.resize((900 * phantom.t1_and_t2(26)).astype(int), image.shape)) < 1e-6
    assert error(magnitude(kspace), image) < 1e-5
    assert error(sp.ifft(kspace[0, 0]), image[0]) > 0.1  # it was given a phase
    assert np.array_equal(measured[1, 0] != 0, mask)
    for residual, k in (
        ((measured - kspace)[0], kspace[0]),
        ((measured - kspace)[1, 0][mask], kspace[1]),
    ):
        assert np.var(residual) / np.mean(np.abs(k) ** 2) == pytest.approx(0.1, rel=0.06)


def test_augmented_slices_are_seeded_and_keep_their_target(tmp_path):
    scans, config = find_scans(write_brats(tmp_path, ["a"])), DataConfig(size=24, snr_db=None)
    first, again, other = (Slices(scans, config, EVERY_CHANGE, (epoch,))[1] for epoch in (0, 0, 1))
    np.testing.assert_equal(first, again)
    assert not np.allclose(first.image, other.image)
    assert error(magnitude(first.kspace), first.image) < 1e-5
    assert np.array_equal(first.measured[0], first.kspace[0])


def test_repetitions_average_without_cancelling(tmp_path):
    scans = find_scans(write_m4raw(tmp_path, ["a"]))
    slices = Slices(scans, DataConfig(size=26))
    measured, kspace, image = slices[2]  # the second repetition's first slice
    stored = np.stack([volume.read(0) for volume in scans[0].t1])
    assert len(slices) == 3 * 2
    assert error(measured[0], stored[1]) < 1e-5
    assert error(image[0], magnitude(stored).mean(axis=0)) < 1e-5
    assert (
        error(kspace[0], (stored[0] * np.exp(2j) + stored[1] + stored[2] / np.exp(2j)) / 3) < 0.02
    )
    left_out = Slices(scans, DataConfig(size=26, leave_one_out=True))[2].image
    assert error(left_out[0], magnitude(stored[::2]).mean(axis=0)) < 1e-5


def test_the_split_is_by_subject(tmp_path):
    visits = [f"BraTS-GLI-{person:05d}-00{visit}" for person in range(20) for visit in (0, 1)]
    write_brats(tmp_path, visits, "{0}-{1}.nii", ("t1n", "t2w"))
    training, validation = split(tmp_path, None, TrainingConfig())
    assert (len(training), len(validation)) == (2 * 12, 2 * 3)
    assert not {scan.subject for scan in training} & {scan.subject for scan in validation}
