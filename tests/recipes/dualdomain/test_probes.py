import json
from functools import partial

import nibabel
import numpy as np
import pytest
import sigpy as sp
import torch

from opkit.io.cohorts import find_scans
from opkit.metrics import psnr
from opkit.nets.config import DataConfig
from opkit.recipes.dualdomain import methods, probes
from opkit.recipes.dualdomain.samples import Slices
from opkit.recipes.dualdomain.scores import residuals, score
from opkit.recipes.dualdomain.total_variation import TotalVariation
from tests.cohorts import write_brats
from tests.reference import error


@pytest.fixture
def sample_of(tmp_path):
    scans = find_scans(write_brats(tmp_path / "data", "a"))
    return lambda **settings: Slices(scans, DataConfig(size=27, **settings))[0]


@pytest.mark.parametrize("axis", [-1, -2])
def test_a_shift_moves_t1_with_its_noise_and_leaves_t2(sample_of, axis):
    sample = sample_of()
    moved = probes.shifted(sample, -2, axis)
    assert (
        error(sp.ifft(moved.measured[0, 0]), np.roll(sp.ifft(sample.measured[0, 0]), -2, axis))
        < 1e-5
    )
    assert error(abs(sp.ifft(moved.kspace[0, 0])), moved.image[0]) < 1e-5
    np.testing.assert_equal([part[1] for part in moved], [part[1] for part in sample])


def test_a_lesion_tells_an_honest_method_from_one_that_copies_t1(rng, sample_of):
    sample = sample_of(acceleration=1, snr_db=None)
    site = probes.lesion_site(sample.image, 2, rng)
    both = {"honest": methods.zero_filling, "copies": lambda k: methods.zero_filling(k)[:, [0, 0]]}
    run = partial(methods.run, both, device=torch.device("cpu"))
    responses = probes.lesion_responses(run, sample, run(sample), site)
    t1, t2 = sample.image[:, site].mean(axis=1)
    assert site.sum() == 13
    assert responses["honest"] == pytest.approx([1, 0, 1, 0], abs=1e-4)
    assert responses["copies"] == pytest.approx([0, 0, 1, -t1 / t2], abs=1e-4)
    assert probes.lesion_site(sample.image, 14, rng) is None


def test_the_references_residual_is_the_noise(sample_of):
    sample = sample_of()
    pairs = zip(sample.kspace, sample.measured, strict=True)
    expected = [error(k * (y != 0), y) for k, y in pairs]
    assert residuals(sample.image, sample) == pytest.approx(expected, rel=1e-4)
    assert residuals(0 * sample.image, sample) == pytest.approx([1, 1])


def test_a_region_counts_its_own_pixels_against_the_whole_slices_peak():
    reference, region = np.ones((2, 9, 9)), np.arange(81).reshape(9, 9) > 70
    reference[:, 0, 0] = 2
    assert score(reference + np.where(region, 0.2, 5), reference, region)[0] == pytest.approx(20)


@pytest.mark.parametrize("phase", [False, True])
def test_tuned_total_variation_beats_zero_filling(sample_of, phase):
    sample = sample_of(phase=phase, acceleration=2, centre=0.25)
    both = {"tv": TotalVariation(phase).tuned([sample]), "zero": methods.zero_filling}
    images = methods.run(both, sample, torch.device("cpu"))
    for tv, zero, truth in zip(images["tv"], images["zero"], sample.image, strict=True):
        assert psnr(tv, truth) > psnr(zero, truth) + 1


def test_eval_with_every_probe(run, assert_refused, tmp_path):
    write_brats(tmp_path / "data", "a")
    region = np.zeros((26, 26, 3), np.int16)
    region[10:14, 10:14, 1] = 4
    for name, voxels in ("a_seg", region), ("none", 0 * region), ("thin", region[..., :2]):
        nibabel.Nifti1Image(voxels, np.eye(4)).to_filename(tmp_path / f"{name}.nii")
    command = "dualdomain eval -c demo -i data --set data.size=32"
    status, out, _ = run(f"{command} -o out --region {{}}_seg.nii --shift 1 --lesion 2 --tv data")
    report = json.loads((tmp_path / "out" / "scores.json").read_text())
    assert (status, report["shift"], len(report["tv_weights"])) == (0, 1, 2)
    assert len(report["region"]["Total variation"]["T2 PSNR"]["values"]) == 1
    assert report["lesion"]["Zero filling"]["T1 lesion in T2"]["mean"] == 0
    assert report["residual"]["Reference"]["T1 residual"]["mean"] == pytest.approx(0.3, abs=0.03)
    assert all(f"## {title}" in out for title in ("Residual", "Region", "Lesion"))
    assert_refused(f"{command} -o other --region none.nii", "region is empty in every slice")
    assert_refused(f"{command} -o other --region thin.nii", "expected (26, 26, 3) = that of a")
    assert_refused(f"{command} -o other --lesion 20", "no slice has room")
