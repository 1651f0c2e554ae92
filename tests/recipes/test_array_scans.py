"""K-space, maps and bases that come as array files."""

import subprocess

import nibabel
import numpy as np
import pytest
import scipy.io

import opkit
from opkit.io import ProblemKey, read_array, read_series, write_cfl
from tests import raw
from tests.cohorts import write_kspace
from tests.reference import error, noise, sense_matrix
from tests.scans import edit

FIRST = ProblemKey().label(0)


def bart_order(array, dimensions):
    """`array`, whose axes are to be these of BART's dimensions."""
    full = array.reshape(*array.shape, *[1] * (16 - array.ndim))
    return np.moveaxis(full, range(array.ndim), dimensions)


@pytest.fixture
def series(rng, tmp_path):
    """Maps (coil, x, y), a basis, and the series (rep, x, y) whose k-space is returned last."""
    maps, basis, U = noise(rng, 3, 9, 12), noise(rng, 4, 2), noise(rng, 2, 9, 12)
    images = np.tensordot(basis.conj(), U, 1)
    np.save(tmp_path / "maps.npy", maps)
    np.save(tmp_path / "v.npy", basis)
    write_cfl(tmp_path / "maps", bart_order(maps, [3, 1, 0]))
    write_cfl(tmp_path / "v", bart_order(basis.conj(), [5, 6]))
    scipy.io.savemat(tmp_path / "maps.mat", {"maps": maps.T})
    return maps, basis, images, raw.spectrum(maps * images[:, None])


@pytest.mark.parametrize(
    "flags",
    [
        "-i k.npy --axes rep,coil,x,y --maps maps.npy --basis v.npy",
        "-i k.mat --axes y,x,coil,rep --maps maps.mat --basis v.npy",
        "-i k.cfl --maps maps.cfl --basis v.cfl",
        "-i te --maps maps --basis v",
    ],
)
def test_cartesian_arrays(run, series, flags):
    *_, images, kspace = series
    np.save("k.npy", kspace)
    scipy.io.savemat("k.mat", {"k": kspace.T})
    write_cfl("k", bart_order(kspace, [10, 3, 1, 0]))
    write_cfl("te", bart_order(kspace, [5, 3, 1, 0]))
    assert run(f"lowrank {flags} -o out")[0] == 0
    assert error(read_series("out", ProblemKey().label())[:, 0], images) < 2e-3


@pytest.mark.parametrize("flags", ["-i k.npy --trajectory t.npy", "-i k.cfl --trajectory t.cfl"])
def test_non_cartesian_arrays(rng, run, series, flags):
    maps, _, images, _ = series
    coord = rng.uniform(-0.5, 0.5, (5, 80, 2)) * (9, 12)
    kspace = (sense_matrix(maps, coord) @ images[0].ravel()).reshape(3, 5, 80) * 108**0.5
    np.save("k.npy", kspace)
    np.save("t.npy", coord)
    write_cfl("k", bart_order(kspace, [3, 2, 1]))
    write_cfl("t", np.pad(coord[..., ::-1], [(0, 0), (0, 0), (0, 1)]).T)
    assert run(f"sense {flags} --maps maps.npy -x 9 -y 12 -B 0 -o out")[0] == 0
    assert error(read_series("out", FIRST)[0, 0], images[0]) < 3e-3


def test_barts_radial_phantom_lies_as_bart_has_it(program, run):
    for command in (
        "traj -r -x 96 -y 81 t2",
        "scale 0.5 t2 t",
        "phantom -k -s 8 -t t k",
        "nufft -i -d 48:48:1 t k coils",
        "rss 8 coils image",
    ):
        subprocess.run([program("bart"), *command.split()], check=True, capture_output=True)
    assert run("sense -i k --trajectory t -o out")[0] == 0
    ours, theirs = nibabel.load(f"out/img_{FIRST}_mag.nii").get_fdata(), abs(read_array("image"))
    assert error(ours[:, :, 0, 0] / np.linalg.norm(ours), theirs / np.linalg.norm(theirs)) < 0.1


def test_brain_agrees_with_bart(program, reference_data, run):
    path = reference_data / "brain8" / "cartesian_ksp.npy"
    write_cfl("k", bart_order(np.load(path), [3, 1, 0]))
    for command in "ecalib -m1 k maps", "pics -w 1 -i 30 k maps image":
        subprocess.run([program("bart"), *command.split()], check=True, capture_output=True)
    assert run(f"sense -i {path} -o out -B 0 -n 30")[0] == 0
    ours, theirs = abs(read_series("out", FIRST)[0, 0]), abs(read_array("image").T)
    head = theirs > 0.2 * np.percentile(theirs, 99)
    assert error(ours[head] * ours.size**0.5, theirs[head]) < 0.03


def test_a_fastmri_file(run, tmp_path):
    head, maps = raw.head_and_maps(44, 40, 4)  # (phase, read)
    kspace = raw.spectrum(raw.oversampled(maps * head)).swapaxes(1, 2)
    kspace[:, :, [1, 3, 5, 38, 40, 42]] = 0
    spaces = [("encodedSpace", 80, 44, 1, 160, 88, 5), ("reconSpace", 40, 40, 1, 80, 80, 5)]
    xml = f"<h><encoding>{''.join(raw.SPACE.format(*space) for space in spaces)}</encoding></h>"
    write_kspace(tmp_path / "brain.h5", np.stack([kspace, 2 * kspace]), xml.encode())
    assert run("sense -i brain.h5 -o out")[0] == 0
    nifti = nibabel.load(f"out/img_{ProblemKey(1).label(0)}_mag.nii")
    assert nifti.header.get_zooms()[:3] == (2, 2, 5)
    assert error(nifti.get_fdata()[:, :, 0, 0], 2 * head[2:-2].T) < 0.02


def test_maps_from_files_replace_those_of_a_forge_file(run, scan):
    with opkit.io.ForgeFile(scan.path) as file:
        problem = file.read(ProblemKey())
    np.save("maps.npy", problem.maps)
    np.savez("field.npz", problem.field_hz[None])
    np.save("v.npy", scan.basis)
    for name in "SENSEMap", "FieldMap", "v":
        edit(scan.path, name, np.ones_like)
    assert (
        run("lowrank -i scan.h5 -o out --maps maps.npy --field-hz field.npz --basis v.npy")[0] == 0
    )
    assert error(read_series("out", ProblemKey().label()), scan.truth[0, 0]) < 2e-3


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("sense -i k.npy", "name its axes"),
        ("sense -i last.npy", "name its axes"),
        ("sense -i k.npy --axes rep,coil,x", "a different name for each axis"),
        ("sense -i k.npy --axes rep,coil,x,time", "a different name for each axis"),
        ("sense -i real.npy", "expected complex k-space"),
        ("sense -i one.npy --maps v.npy", "maps in v.npy has shape (4, 2), expected (1, 3, 9, 12)"),
        ("sense -i one.npy -x 20", "fixes the matrix"),
        ("sense -i one.npy --trajectory real.npy", "expected (shot, sample, ndim) = (9, 12,"),
        ("sense -i one.npy --maps maps.npy --field-hz real.npy", "needs sample times"),
        ("sense -i one.npy --basis v.npy", "--basis is for opkit lowrank"),
        ("lowrank -i one.npy --basis v.npy", "with 1 repetitions"),
        ("sense -i one.npy -B much", "expected a number or auto"),
    ],
)
def test_bad_arrays(assert_refused, series, flags, message):
    kspace = series[-1]
    arrays = {"k": kspace, "one": kspace[0], "last": kspace[0].T, "real": kspace[0, 0].real}
    for name, array in arrays.items():
        np.save(name, array)
    assert_refused(f"{flags} -o out", message)
