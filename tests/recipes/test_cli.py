import subprocess
import sys

import h5py
import numpy as np
import pytest

from opkit.io import ForgeFile, ProblemKey, load_result, read_series
from tests.reference import error, sense_matrix
from tests.scans import each_readout, edit, write_scan


def modules_after(*arguments):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules))\n"
        "from opkit.recipes.cli import main; main()"
    )
    command = [sys.executable, "-c", script, *arguments]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def test_help_imports_nothing_heavy():
    assert not modules_after("--help") & {"numpy", "sigpy", "torch"}


def test_a_reconstruction_does_not_import_torch(scan, tmp_path):
    modules = modules_after("lowrank", "-i", scan.path, "-o", tmp_path)
    assert "sigpy" in modules
    assert "torch" not in modules


@pytest.mark.parametrize(
    "flags",
    [
        "-i scan.h5 -o out -L 2 -B 0.5 -D 2 -n 7 -t 6 -I minmax -F NUFFT -x 7 -y 10 -z 1 -s 2",
        "--inputData scan.h5 --outputImage=out/ --Rank 2 --Beta .5 --Dims2Penalize 2 --NShots 2 "
        "--CGIterations 7 --TimeSegments 6 --TimeSegmentationInterp MinMax "
        "--FourierTransform nufft --Nx 7 --Ny 10 --Nz 1",
    ],
)
def test_forges_flags(run, scan, flags):
    assert run(f"lowrank {flags}")[0] == 0
    assert (
        load_result("out/lowrank.h5").settings.items()
        >= {
            "rank": 2,
            "beta": 0.5,
            "penalty_dims": 2,
            "iterations": 7,
            "segments": 6,
            "method": "minmax",
            "transform": "NUFFT",
            "matrix": [7, 10, 1],
            "shots": 2,
            "tol": 1e-3,
        }.items()
    )


def test_simulated_data_are_the_direct_sum_of_the_stored_truth(run):
    options = "--size 15 --slices 2 --coils 3 --repetitions 6 --shots 2"
    assert run(f"simulate -o clean.h5 {options} --noise 0")[0] == 0
    assert run(f"simulate -o noisy.h5 {options} --noise 0.1")[0] == 0
    with h5py.File("clean.h5") as file:
        truth = file["dataset/truth"][0].view(complex)
    with ForgeFile("clean.h5") as clean, ForgeFile("noisy.h5") as noisy:
        problem, other = clean.read(ProblemKey(1)), noisy.read(ProblemKey(1))
        assert np.allclose(clean.basis().conj().T @ clean.basis(), np.eye(6))
    rep = problem.repetitions[4]
    matrix = sense_matrix(problem.maps, rep.coord, rep.times, problem.field_hz, rep.shot_phase)
    assert error(rep.kspace.ravel(), 15 * matrix @ truth[1, 4].ravel()) < 1e-6
    assert np.std(other.repetitions[4].kspace - rep.kspace) / 15 == pytest.approx(0.1, rel=0.1)
    assert not np.allclose(rep.coord, problem.repetitions[3].coord)


def test_demo(run, tmp_path):
    status, out, _ = run("demo -o demo")
    with h5py.File("demo/scan.h5") as file:
        truth = file["dataset/truth"][0, 0].view(complex)
    together = error(read_series("demo", ProblemKey().label()), truth)
    images = [read_series("demo", ProblemKey().label(rep))[0] for rep in range(len(truth))]
    apart = error(np.stack(images), truth)
    assert status == 0
    assert f"Low rank error: {together:.1%}\nPer repetition error: {apart:.1%}" in out
    assert together < 0.6 * apart < 0.1
    for name in "demo.png", "dualdomain.png":
        assert (tmp_path / "demo" / name).read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("lowrank -i scan.h5 -o out -L 3", "the rank (-L) is 3, but v has 2 columns"),
        ("lowrank -i scan.h5 -o out -L 0", "the rank (-L) is 0"),
        ("lowrank -i scan.h5 -o out -B nan", "beta (-B) is nan"),
        ("lowrank -i scan.h5 -o out -D 1", "(-D) is 1"),
        ("lowrank -i scan.h5 -o out -n 0", "(-n) is 0"),
        ("lowrank -i scan.h5 -o out -t 5000", "at most 1024"),
        ("lowrank -i scan.h5 -o out -I linear", "'linear' is not one of"),
        ("lowrank -i scan.h5 -o out -s 3", "the shot count given is 3, but the file has 2"),
        ("lowrank -i scan.h5 -o out -x 8", "SENSEMap holds 280 values, expected 320"),
        ("lowrank -i scan.h5", "Missing option"),
        ("lowrank -i absent.h5 -o out", "absent.h5 does not exist"),
        ("lowrank -i . -o out", "is not a file"),
        ("lowrank -i text.h5 -o out", "not an ISMRMRD file"),
        ("lowrank -i other.h5 -o out", "not an ISMRMRD file"),
        ("lowrank -i cut.h5 -o out", "truncated"),
        ("lowrank -i scan.h5 -o text.h5/out", "text.h5 is not a folder"),
        ("sense -i scan.h5 -o out -L 2", "is for opkit lowrank"),
        ("simulate -o scan.h5", "scan.h5 exists"),
        ("simulate -o new.h5 --coils 0", "coils is 0"),
    ],
)
def test_bad_commands(assert_refused, scan, tmp_path, command, message):
    (tmp_path / "text.h5").write_text("k-space")
    (tmp_path / "cut.h5").write_bytes(scan.path.read_bytes()[:9000])
    h5py.File(tmp_path / "other.h5", "w").close()
    assert_refused(command, message)


def scale_trajectory(*factors):
    return each_readout("traj", lambda traj: traj.reshape(-1, 4) * factors)


def set_counter(name, value):
    def change(records):
        records["head"]["idx"][name][0] = value
        return records

    return change


def nan_in_the_last_slice(records):
    records["data"][records["head"]["idx"]["slice"].argmax()][5] = np.nan
    return records


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("v", lambda v: v.ravel()[1:], "v holds 7 values"),
        ("v", lambda _: np.eye(6), "v holds 36 values, expected 16"),
        ("data", lambda records: records[None], "expected a list of readouts"),
        ("v", lambda _: np.eye(4), "give the rank (-L)"),
        ("v", lambda _: np.ones((2, 4)), "do not determine 2 columns"),
        ("FieldMap", lambda field: field[..., ::2], "FieldMap holds 70 values, expected 140"),
        ("FieldMap", lambda field: field * np.nan, "FieldMap holds NaN"),
        ("FieldMap", lambda field: field * 1j, "expected real numbers"),
        ("PhaseMaps", lambda phases: phases[:, 1:], "PhaseMaps holds"),
        ("xml", lambda xml: [xml[0][:99]], "not valid XML"),
        ("xml", lambda xml: [xml[0].replace(b"<y>10", b"<y>ten")], "matrixSize/y is 'ten'"),
        ("data", nan_in_the_last_slice, "holds NaN"),
        ("data", each_readout("data", lambda data: data[2:]), "but its header says"),
        ("data", scale_trajectory(1, 1, 1, 1000), "expected seconds"),
        ("data", scale_trajectory(1, 1, 1, 0), "needs sample times"),
        ("data", scale_trajectory(1 / 7, 1 / 10, 1, 1), "cycles/FOV"),
        ("data", scale_trajectory(4, 4, 1, 1), "cycles/FOV"),
        ("data", set_counter("repetition", 9), "the header's maximum is 3"),
        ("data", set_counter("set", 1), "different set counters"),
        ("data", lambda records: np.concatenate([records, records[:1]]), "same counters"),
    ],
)
def test_bad_files(assert_refused, tmp_path, name, change, message):
    edit(write_scan(tmp_path / "scan.h5", slices=2).path, name, change)
    assert_refused("lowrank -i scan.h5 -o out", message)


def test_a_normalised_kz_is_refused(assert_refused, tmp_path):
    edit(write_scan(tmp_path / "scan.h5", (4, 4, 5)).path, "data", scale_trajectory(1, 1, 1 / 4, 1))
    assert_refused("lowrank -i scan.h5 -o out", "only 0.5 in kz")


def test_results_are_replaced_only_on_request_and_the_input_never(run, assert_refused, scan):
    assert run("sense -i scan.h5 -o out -n 1")[0] == 0
    assert_refused("sense -i scan.h5 -o out", "--overwrite")
    assert run("sense -i scan.h5 -o out -n 2 --overwrite")[0] == 0
    assert load_result("out/sense.h5").settings["iterations"] == 2
    scan.path.rename("lowrank.h5")
    assert_refused("lowrank -i lowrank.h5 -o . --overwrite", "is the input")
