import h5py
import numpy as np
import pytest

import opkit


@pytest.fixture
def version_1(tmp_path):
    """Written from the description in docs/formats.md. It must open in every later opkit."""
    with h5py.File(tmp_path / "lowrank.h5", "w") as file:
        file.attrs.update(format="opkit-result", version=1, opkit="0.1.0", settings='{"rank": 1}')
        file["basis"] = [[1j], [2]]
        group = file.create_group("solves/Slice0_Avg0_Echo0_Phase0")
        group.attrs.update(segments=4, segmentation_error=1e-4)
        group["U"], group["residuals"] = np.ones((1, 2, 3), np.complex64), [1, 0.1]
    return tmp_path / "lowrank.h5"


def test_version_1_opens_whole(version_1):
    result = opkit.io.load_result(version_1)
    solve = result.solves["Slice0_Avg0_Echo0_Phase0"]
    assert (result.settings, result.basis.tolist()) == ({"rank": 1}, [[1j], [2]])
    assert (solve.segments, solve.segmentation_error) == (4, 1e-4)
    assert (solve.basis.tolist(), solve.beta, result.estimates) == ([[1j], [2]], 0, {})
    assert (solve.U.shape, solve.residuals.tolist()) == ((1, 2, 3), [1, 0.1])


def test_a_later_version_and_other_files_are_refused(version_1, scan):
    with h5py.File(version_1, "r+") as file:
        file.attrs["version"] = 99
    with pytest.raises(opkit.InputError, match="format version 99"):
        opkit.io.load_result(version_1)
    with pytest.raises(opkit.InputError, match="not an opkit result"):
        opkit.io.load_result(scan.path)
