import tracemalloc

import ismrmrd
import nibabel
import numpy as np
import pytest

import opkit
from opkit.io import ProblemKey, load_result, read_series
from opkit.recipes import Settings
from tests.reference import difference_matrix, error, lowrank_matrix
from tests.scans import each_readout, edit, write_scan

FIRST = ProblemKey().label()


def lowrank(path, folder, rank=None, **settings):
    opkit.recipes.lowrank(path, folder, Settings(**settings), rank=rank, progress=False)
    return read_series(folder, FIRST)


@pytest.mark.parametrize(
    ("name", "rank", "iterations"), [("smooth", 3, 150), ("edges", 3, 20), ("stack", 2, 150)]
)
@pytest.mark.parametrize("automatic", [False, True])
def test_reference_cases(reference_data, tmp_path, name, rank, iterations, automatic):
    path = reference_data / "forge" / f"{name}.h5"
    lowrank(path, tmp_path, rank, iterations=None if automatic else iterations)
    expected = np.load(reference_data / "forge" / f"{name}.npz")
    labels = [ProblemKey(index).label() for index in range(len(expected["truth"]))]
    images = np.stack([read_series(tmp_path, label) for label in labels])
    assert error(images, expected["truth"]) < 0.005
    assert name != "smooth" or error(images, expected["powergrid"]) < 0.012


@pytest.mark.parametrize("shape", [(1, 7, 10), (3, 6, 5)])
def test_both_recipes_recover_every_problem(tmp_path, shape):
    scan = write_scan(tmp_path / "scan.h5", shape, slices=2, echoes=2, reps=3)
    out = tmp_path / "new" / "folder"
    opkit.recipes.lowrank(scan.path, out, progress=False)
    opkit.recipes.sense(scan.path, out, progress=False)
    assert len(list(out.iterdir())) == 4 + 2 * 4 * (1 + 3)
    for s, echo in np.ndindex(2, 2):
        truth, end = scan.truth[s, echo], f"Avg0_Echo{echo}_Phase0"
        assert error(read_series(out, f"Slice{s}_{end}"), truth) < 2e-3
        assert error(read_series(out, f"Slice{s}_Rep2_{end}"), truth[2:]) < 2e-3


@pytest.mark.parametrize("dims", [2, 3])
def test_beta_has_forges_scale(tmp_path, dims):
    shape, beta = (3, 6, 5), 2000.0
    scan = write_scan(tmp_path / "scan.h5", shape, reps=3)
    frames = list(scan.matrices.values())
    C = difference_matrix(shape, range(3)[-dims:])

    def solve(A, C, y):
        return np.linalg.solve(A.conj().T @ A + beta * C.conj().T @ C, A.conj().T @ y)

    y = [A @ x.ravel() for A, x in zip(frames, scan.truth[0, 0], strict=True)]
    U = solve(lowrank_matrix(frames, scan.basis), lowrank_matrix([C] * 3, scan.basis), np.hstack(y))
    series = lowrank(scan.path, tmp_path, beta=beta, penalty_dims=dims)
    assert error(series.reshape(3, -1), scan.basis.conj() @ U.reshape(2, -1)) < 2e-3
    assert error(series, scan.truth[0, 0]) > 0.1

    opkit.recipes.sense(scan.path, tmp_path, Settings(beta=beta, penalty_dims=dims), progress=False)
    assert (
        error(read_series(tmp_path, ProblemKey().label(1)).ravel(), solve(frames[1], C, y[1]))
        < 2e-3
    )


@pytest.mark.parametrize(
    ("settings", "low", "high", "segments"),
    [
        ({"transform": "DFT", "iterations": 99}, 0, 2e-5, 0),
        ({"method": "minmax", "segments": 8}, 0, 2e-3, 8),
        ({"method": "hanning", "segments": 8}, 3e-3, 0.1, 8),
        ({"segments": 0}, 0.3, 2, 0),
        ({"segments": 1}, 0.3, 2, 0),
    ],
)
def test_field_correction_flags(scan, tmp_path, settings, low, high, segments):
    assert low <= error(lowrank(scan.path, tmp_path, **settings), scan.truth[0, 0]) < high
    assert load_result(tmp_path / "lowrank.h5").solves[FIRST].segments == segments


def test_the_result_file_rebuilds_the_images(scan, tmp_path):
    series = lowrank(scan.path, tmp_path, rank=np.int64(1), beta=2.0, iterations=3)
    result = load_result(tmp_path / "lowrank.h5")
    assert np.array_equal(result.basis, scan.basis[:, :1])
    assert error(np.tensordot(result.basis.conj(), result.solves[FIRST].U, 1), series[:, 0]) < 1e-6
    assert len(result.solves[FIRST].residuals) == 4
    assert result.settings.items() >= {"rank": 1, "beta": 2.0, "iterations": 3}.items()


def test_nifti_header_and_geometry(tmp_path):
    scan = write_scan(tmp_path / "scan.h5", (3, 6, 5))

    def coronal(records):
        head = records["head"]
        head["read_dir"], head["phase_dir"], head["slice_dir"] = [0, 0, 1], [1, 0, 0], [0, 1, 0]
        head["position"] = [10, 20, 30]
        return records

    edit(scan.path, "data", coronal)
    lowrank(scan.path, tmp_path)
    image = nibabel.load(tmp_path / "img_Slice0_Avg0_Echo0_Phase0_mag.nii")
    assert (image.shape, image.get_data_dtype(), image.dataobj.slope) == ((5, 6, 3, 4), "f4", 1)
    assert error(image.get_fdata(), np.abs(scan.truth[0, 0]).T) < 2e-3
    assert image.header.get_zooms()[:3] == (40, 35, 4)
    assert nibabel.aff2axcodes(image.affine) == ("L", "S", "P")
    assert np.allclose(image.affine @ [2, 3, 1, 1], [-10, -20, 30, 1])
    assert np.allclose(image.get_qform(), image.get_sform(), atol=1e-4)


def with_other_readouts(records):
    flags = [ismrmrd.ACQ_IS_NOISE_MEASUREMENT, ismrmrd.ACQ_IS_NAVIGATION_DATA]
    extra = records[:2].copy()
    extra["head"]["flags"] = [1 << (flag - 1) for flag in flags]
    return np.concatenate([each_readout("data", lambda data: data[:2] * np.nan)(extra), records])


def with_discarded_samples(records):
    each_readout("data", lambda data: np.pad(data.reshape(4, -1), [(0, 0), (2, 4)]))(records)
    each_readout("traj", lambda traj: np.pad(traj, (4, 8)))(records)
    records["head"]["number_of_samples"] += 3
    records["head"]["discard_pre"], records["head"]["discard_post"] = 1, 2
    return records


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("SENSEMap", lambda maps: maps.astype([("real", "<f4"), ("imag", "<f4")]).ravel()),
        ("SENSEMap", lambda maps: (maps["real"] + 1j * maps["imag"]).reshape(10, -1)),
        ("FieldMap", lambda field: field.astype(">f4").reshape(1, -1)),
        ("PhaseMaps", lambda phases: phases.reshape(7, -1, 5)),
        ("xml", lambda xml: [b"\xef\xbb\xbf" + xml[0].replace(b"\n", b"\r\n")]),
        ("data", with_other_readouts),
        ("data", with_discarded_samples),
        ("data", lambda records: records[1:]),
    ],
)
def test_files_as_people_save_them(scan, tmp_path, name, change):
    edit(scan.path, name, change)
    assert error(lowrank(scan.path, tmp_path), scan.truth[0, 0]) < 2e-3


@pytest.mark.parametrize("name", ["FieldMap", "PhaseMaps"])
def test_an_absent_map_is_a_zero_map(scan, tmp_path, name):
    edit(scan.path, name, np.zeros_like)
    expected = lowrank(scan.path, tmp_path / "zero")
    edit(scan.path, name, lambda _: None)
    assert np.array_equal(lowrank(scan.path, tmp_path / "absent"), expected)


@pytest.mark.parametrize("scale", [1e9, 1e-9])
def test_data_at_any_scale(scan, tmp_path, scale):
    edit(scan.path, "data", each_readout("data", lambda data: data * scale))
    assert error(lowrank(scan.path, tmp_path), scan.truth[0, 0] * scale) < 2e-3


def test_the_matrix_can_be_overridden(scan, tmp_path):
    edit(scan.path, "xml", lambda xml: [xml[0].replace(b"<x>7<", b"<x>70<")])
    assert error(lowrank(scan.path, tmp_path, matrix=(7, None, 1)), scan.truth[0, 0]) < 2e-3


def test_running_out_of_iterations_is_reported(scan, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr("opkit.recipes.forge_model.MAX_ITERATIONS", 2)
    lowrank(scan.path, tmp_path)
    assert "did not converge" in caplog.text


def test_an_unmeasured_repetition(scan, tmp_path, caplog):
    opkit.recipes.sense(scan.path, tmp_path, progress=False)
    edit(scan.path, "data", lambda records: records[records["head"]["idx"]["repetition"] != 1])
    assert error(lowrank(scan.path, tmp_path), scan.truth[0, 0]) < 2e-3
    assert "repetitions [1] have no readouts" in caplog.text
    result = load_result(opkit.recipes.sense(scan.path, tmp_path, overwrite=True, progress=False))
    assert not list(tmp_path.glob("*Rep1*"))
    assert list(result.solves) == [ProblemKey().label(rep) for rep in (0, 2, 3)]


def test_memory_does_not_grow_with_the_slice_count(tmp_path, monkeypatch):
    monkeypatch.setattr("opkit.io.acquisitions.SCAN_BYTES", 2**16)
    monkeypatch.setattr("opkit.report.gallery.TILES", 2)  # its own limit, reached sooner

    def peak(slices, name):
        path = tmp_path / name / "scan.h5"
        opkit.recipes.simulate(path, opkit.recipes.Protocol(size=32, slices=slices, repetitions=6))
        tracemalloc.start()
        lowrank(path, path.parent, rank=2, iterations=1)
        _, highest = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return highest

    peak(1, "warm-up")
    assert peak(16, "many") < 1.3 * peak(2, "few")
