import nibabel
import numpy as np
import pytest

import opkit
from opkit.io.cohorts import find_scans
from tests.cohorts import write_brats, write_kspace, write_m4raw

KSPACE = np.ones((2, 3, 8, 9), complex)


def test_brats_layouts_among_other_files(tmp_path):
    write_brats(tmp_path / "HGG", ["Brats18_é 1"])
    write_brats(tmp_path, ["b"], "{0}_{1}.NII", ("T1", "T2"))
    write_brats(tmp_path, ["b"], names=("t1ce", "flair"))
    visits = ["BraTS-GLI-00007-000", "BraTS-GLI-00007-001"]
    write_brats(tmp_path, visits, "{0}/{0}-{1}.nii.gz", ("t1n", "t2w"))
    write_brats(tmp_path, visits, "{0}/{0}-{1}.nii.gz", ("t1c", "t2f"))
    (tmp_path / "._b_t1.nii.gz").write_text("Finder")
    scans = find_scans(tmp_path)
    assert [scan.subject for scan in scans] == ["BraTS-GLI-00007"] * 2 + ["Brats18_é 1", "b"]
    assert {(scan.shape, scan.repetitions) for scan in scans} == {((3, 1, 26, 26), 1)}


def test_m4raw_repetitions(tmp_path):
    (scan,) = find_scans(write_m4raw(tmp_path, ["2022061003"]))
    assert [volume.path.name[-7:] for volume in scan.t2] == ["T201.h5", "T202.h5", "T203.h5"]
    assert (scan.subject, scan.shape) == ("2022061003", (2, 4, 26, 26))


def test_fastmri_pairs_by_patient(tmp_path):
    for name in "AXT1_201_6001", "AXT2_200_6002", "AXT1POST_200_6003", "AXFLAIR_200_6004":
        write_kspace(tmp_path / f"file_brain_{name}.h5", KSPACE[:, 0], patient_id="ab12")
    write_kspace(tmp_path / "file_brain_AXT2_200_6005.h5", KSPACE, patient_id="only T2")
    (scan,) = find_scans(tmp_path)
    assert (scan.subject, scan.shape, scan.t2[0].read(1).shape) == ("ab12", (2, 1, 8, 9), (1, 8, 9))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "holds no T1 or T2 files"),
        ({"a_T101.h5": {}}, "has no T2 to pair with"),
        ({"a_T101.h5": {}, "a_T201.h5": {"kspace": KSPACE[:1]}}, "differ in shape"),
        ({"a_T101.h5": {}, "a_T201.h5": {"mask": np.ones(9)}}, "already undersampled"),
        ({"a_T101.h5": {}, "a_T201.h5": {}, "copy/a_T201.h5": {}}, "the same scan's contrast"),
    ],
)
def test_bad_folders_are_named(tmp_path, files, message):
    for name, options in files.items():
        write_kspace(tmp_path / name, **{"kspace": KSPACE, **options})
    with pytest.raises(opkit.InputError, match=message):
        find_scans(tmp_path)


def test_a_flipped_contrast_is_refused(tmp_path):
    path = write_brats(tmp_path, ["a"]) / "a" / "a_t2.nii.gz"
    nibabel.load(path).slicer[::-1].to_filename(path)
    with pytest.raises(opkit.InputError, match="differ in orientation"):
        find_scans(tmp_path)


def test_voxels_are_read_only_when_asked_for(tmp_path):
    path = write_brats(tmp_path, ["a"], "{0}_{1}.nii") / "a_t2.nii"
    path.write_bytes(path.read_bytes()[:2000])
    (scan,) = find_scans(tmp_path)
    with pytest.raises(opkit.InputError, match=r"cannot read .*a_t2\.nii"):
        scan.t2[0].read(0)
