"""`--device cuda`."""

import pytest
import sigpy as sp

import opkit
from opkit.recipes import Protocol
from tests import host_cupy
from tests.reference import error

COMMAND = "lowrank -i scan.h5 -o out --device cuda"


@pytest.mark.parametrize(
    ("command", "label"), [("lowrank --compare", "Slice0"), ("sense", "Slice0_Rep1")]
)
def test_a_raw_scan_gives_the_cpus_images(gpu, run, monkeypatch, command, label):
    protocol = Protocol(size=24, coils=4, repetitions=4, arms=2, shots=2)
    opkit.recipes.simulate("scan.h5", protocol, raw=True)
    run(f"{command} -i scan.h5 -n 8 -o cpu")
    places, solve = set(), sp.app.App.run
    monkeypatch.setattr(sp.app.App, "run", lambda app: places.add(app.alg.device.id) or solve(app))
    assert run(f"{command} -i scan.h5 -n 8 -o cuda --device cuda")[0] == 0
    assert gpu.id in places
    images = (opkit.io.read_series(x, f"{label}_Avg0_Echo0_Phase0") for x in ("cuda", "cpu"))
    assert error(*images) < 1e-3


def test_without_cupy(scan, assert_refused, monkeypatch):
    monkeypatch.setattr(sp.config, "cupy_enabled", False)
    assert_refused(COMMAND, "needs CuPy: pip install")


def test_with_cupy_but_too_few_gpus(stand_in, scan, assert_refused, monkeypatch):
    assert_refused(f"{COMMAND} --workers 2", "at most 1: one a GPU")
    monkeypatch.setattr(host_cupy.cupy.cuda, "is_available", lambda: False)
    assert_refused(COMMAND, "CuPy finds no GPU")


def test_out_of_memory_is_one_line(stand_in, scan, assert_refused, monkeypatch):
    def fail(*_):  # SigPy wraps what a Prox raises
        raise MemoryError("Out of memory allocating 52,000,000 bytes (allocated so far: 0 bytes).")

    monkeypatch.setattr("opkit.apps.priors.GroupNorm._prox", fail)
    assert_refused(f"{COMMAND} --prior tv -B 1", "needed 52.0 MB more")
    stand_in.largest = 1000
    assert_refused(COMMAND, "the GPU ran out of memory, and needed")
