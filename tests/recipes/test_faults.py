"""Damaged files, impossible sizes, full disks and interruptions."""

import errno
import os
import resource
import signal
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import opkit
from opkit.io.staging import staged
from opkit.recipes import Protocol, Settings
from tests import fuzz, kills, raw

IMAGE = "Slice0_Rep0_Avg0_Echo0_Phase0"


@pytest.fixture
def sources(tmp_path):
    head, maps = raw.head_and_maps(16, 16, 3)
    kspace = raw.spectrum(head * maps).astype(np.complex64)
    np.save(tmp_path / "k.npy", kspace)
    return kspace


def test_damaged_files_give_a_result_or_a_named_error():
    outcomes = list(fuzz.fuzz(range(30)))
    assert [each for each in outcomes if each[2] not in fuzz.CLEAN] == []
    assert {kind for _, _, kind, _ in outcomes} == fuzz.CLEAN


@pytest.mark.parametrize(
    ("matrix", "last_repetition", "message"),
    [
        ((9000, 9000, 1), 0, "9000 x 9000 x 1 for 256 samples"),
        ((60000, 60000, 1), 0, "at most 134217728 voxels"),
        ((16, 16, 1), 60000, "of 60001 repetitions, only 2"),
    ],
)
def test_impossible_sizes(assert_refused, sources, matrix, last_repetition, message):
    lines = [
        raw.readout(sources[:, line], line=line, repetition=last_repetition * (line == 15))
        for line in range(16)
    ]
    raw.write_raw("scan.h5", lines, (*matrix, 200, 200, 5))
    assert_refused("sense -i scan.h5 -o out", message)


def test_an_array_larger_than_its_file(assert_refused):
    with h5py.File("scan.h5", "w") as file:
        file.create_dataset("kspace", (1, 4096, 4096, 4096), np.complex64, chunks=True)
    assert_refused("sense -i scan.h5 -o out", "more than the file holds")


def test_times_in_milliseconds(assert_refused):
    opkit.recipes.simulate("scan.h5", Protocol(size=32, coils=3, repetitions=2, shots=4), raw=True)
    with h5py.File("scan.h5", "r+") as file:
        records = file["dataset/data"][()]
        for trajectory in records["traj"]:
            trajectory[3::4] *= 1000
        file["dataset/data"][...] = records
    assert_refused("sense -i scan.h5 -o out", "not milliseconds or microseconds\n")


def test_an_unwritable_folder_is_found_first(assert_refused, sources, monkeypatch):
    def refuse(*_, **__):  # permissions do not bind root
        raise PermissionError(errno.EACCES, "Permission denied")

    monkeypatch.setattr(tempfile, "mkdtemp", refuse)
    monkeypatch.setattr("opkit.recipes.slices.Preparation", None)
    assert_refused("sense -i k.npy -o out", "cannot write into out: Permission denied")


def test_a_full_disk(sources, tmp_path):
    def fill():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000))

    process = kills.start(tmp_path / "k.npy", tmp_path / "out", preexec_fn=fill)
    _, errors = process.communicate()
    assert (process.returncode, errors.count("\n")) == (1, 1)
    assert "sense.h5" in errors
    assert [path.name for path in tmp_path.iterdir()] == ["k.npy"]


@pytest.mark.parametrize(("stop", "status"), [(KeyboardInterrupt(), 130), (SystemExit(143), 143)])
def test_a_signal_during_an_import(run, monkeypatch, stop, status):
    def interrupted():
        raise RuntimeError("Error calling __set_name__") from stop

    monkeypatch.setattr("opkit.recipes.cli._import_sigpy_without_torch", interrupted)
    assert run("info k.npy") == (status, "", "")


def replace_run(folder, names):
    for name in names:
        (folder / name).write_text("old")
    with staged(folder, names, overwrite=True) as scratch:
        for name in names:
            (scratch / name).write_text("new")


def test_ctrl_c_waits_for_the_final_moves(tmp_path, monkeypatch):
    move = Path.replace

    def interrupted(source, target):
        if source.name == "b":
            os.kill(os.getpid(), signal.SIGUSR1)
        return move(source, target)

    monkeypatch.setattr(Path, "replace", interrupted)
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        replace_run(tmp_path, "abc")
    signal.signal(signal.SIGUSR1, previous)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["new"] * 3


def test_two_runs_never_mix_during_the_final_moves(tmp_path, monkeypatch):
    move, states = Path.replace, []

    def watched(source, target):
        states.append({path.name: path.read_text() for path in tmp_path.glob("?")})
        return move(source, target)

    monkeypatch.setattr(Path, "replace", watched)
    replace_run(tmp_path, "abc")
    assert states == [{"a": "old"}, {"a": "new"}, {"a": "new", "b": "new"}]


@pytest.mark.parametrize("dtype", ["<c8", ">c8", "<c16", ">c16"])
@pytest.mark.parametrize("suffix", [".NPY", ".H5"])
def test_any_name_byte_order_and_precision(sources, tmp_path, dtype, suffix):
    path = tmp_path / f"données de Zoë{suffix}"
    with path.open("wb") as file:
        np.save(file, sources.astype(dtype))
    if suffix == ".H5":
        with h5py.File(path, "w") as file:
            file["kspace"] = sources.swapaxes(1, 2)[None].astype(dtype)
    for scan, output in (path, "résultat 1"), (tmp_path / "k.npy", "plain"):
        opkit.recipes.sense(scan, tmp_path / output, Settings(), progress=False)
    found, expected = (opkit.io.read_series(tmp_path / x, IMAGE) for x in ("résultat 1", "plain"))
    assert opkit.metrics.relative_error(found, expected) < 1e-4
