import gzip
import shutil
import subprocess
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest
import scipy.io

from opkit import InputError
from opkit.io import read_array, write_cfl

VALUES = (np.arange(30) * (1 - 2j)).reshape(2, 3, 1, 5).astype(np.complex64)


def save_mat73(path, array, kind="single"):
    with h5py.File(path, "w", userblock_size=512) as file:
        parts = np.rec.fromarrays([array.T.real, array.T.imag], names="real,imag")
        file.create_dataset("x", data=parts, compression="gzip")
        file["x"].attrs["MATLAB_class"] = np.bytes_(kind)
        file["comment"] = np.uint16([104, 105])
        file["comment"].attrs["MATLAB_class"] = np.bytes_("char")


def save_nifti(path, array, kind=nibabel.Nifti1Image):
    header = kind.header_class(endianness=array.dtype.str[0])
    kind(array, np.eye(4), header, dtype=array.dtype).to_filename(path)


WRITERS = {
    "a.npy": np.save,
    "a.npz": np.savez_compressed,
    "a.cfl": write_cfl,
    "a.nii": save_nifti,
    "a.nii.gz": save_nifti,
    "two.nii": lambda path, array: save_nifti(path, array, nibabel.Nifti2Image),
    "v5.mat": lambda path, array: scipy.io.savemat(path, {"comment": "hi", "x": array}),
    "v73.mat": save_mat73,
}


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def assert_refused(name, words):
    with pytest.raises(InputError, match=words) as caught:
        read_array(name)
    assert "\n" not in str(caught.value)


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize(("order", "spell"), [("<", str), (">", str.upper), ("<", str.title)])
def test_every_format_in_any_case_and_byte_order(name, order, spell):
    WRITERS[name](name, VALUES.astype(f"{order}c8"))
    array = read_array(Path(name).rename(name[:3] + spell(name)[3:]))
    assert array.dtype == np.complex64
    assert np.array_equal(array, VALUES)


@pytest.mark.parametrize("name", ["a.npy", "a.cfl", "a.nii"])
def test_plain_files_are_mapped_read_only(name):
    WRITERS[name](name, VALUES)
    assert isinstance(read_array(name), np.memmap)
    assert not read_array(name).flags.writeable


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("kept", [0, 10, -20])
def test_a_truncated_file_is_refused(name, kept):
    WRITERS[name](name, VALUES)
    Path(name).write_bytes(Path(name).read_bytes()[:kept])
    assert_refused(name, name)


def test_barts_pair_has_three_names_and_can_be_rewritten_from_itself():
    write_cfl("k.v2", VALUES[..., None, None])
    write_cfl("k.v2.hdr", read_array("k.v2"))
    for name in "k.v2", "k.v2.cfl", "k.v2.hdr":
        assert np.array_equal(read_array(name), VALUES)
    Path("k.v2.hdr").unlink()
    assert_refused("k.v2", "half of BART's pair")


@pytest.mark.skipif(not shutil.which("bart"), reason="BART is not installed")
def test_bart_agrees_on_the_axes():
    write_cfl("in", VALUES)
    subprocess.run(["bart", "slice", "1", "2", "in", "out"], check=True)
    assert np.array_equal(read_array("out"), VALUES[:, 2:])


def test_impossible_sizes_are_refused():
    write_cfl("a", VALUES)
    Path("a.hdr").write_text("# Dimensions\n99999999999 99999999999\n")
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000,) * 4)
    Path("a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    with h5py.File("a.mat", "w") as file:
        file.create_dataset("x", (10**6,) * 2, "f8", chunks=(8, 8))
        file["x"].attrs["MATLAB_class"] = np.bytes_("double")
    for name in "a.cfl", "a.nii.gz", "a.mat":
        assert_refused(name, "bytes of data, expected")
    with Path("a.npy").open("wb") as file:
        header = {"descr": "<f8", "fortran_order": False, "shape": (10**11,) * 2}
        np.lib.format.write_array_header_1_0(file, header)
    assert_refused("a.npy", "cannot read")


def test_ambiguous_and_foreign_files_are_refused():
    np.savez("a.npz", x=VALUES, y=VALUES)
    scipy.io.savemat("a.mat", {"x": VALUES, "y": VALUES})
    np.save("a.npy", ["text"])
    Path("a.txt").touch()
    assert_refused("a.npz", r"2 numeric arrays \['x', 'y'\]")
    assert_refused("a.mat", r"2 numeric arrays \['x', 'y'\]")
    assert_refused("a.npy", "expected numbers")
    assert_refused("a.txt", "not an array file")
    assert_refused("b.npy", "does not exist")
