import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import sigpy as sp
from hypothesis import settings

from opkit.gpu import gpu_count
from tests import host_cupy
from tests.scans import write_scan

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="fail unless there is a real GPU")


def pytest_configure(config):
    if config.getoption("gpu") and not gpu_count():
        raise pytest.UsageError("--gpu needs a GPU, and CuPy is missing or finds none")


@pytest.fixture
def stand_in(monkeypatch, program):
    """A strict imitation of CuPy with one GPU, and the record of what that is asked to do."""
    if gpu_count():
        pytest.skip("the stand-in's arrays and a real GPU's would meet in shared constants")
    return host_cupy.install(monkeypatch, program("g++"))


@pytest.fixture
def gpu(request):
    """The first GPU, or the stand-in where there is none."""
    if not gpu_count():
        request.getfixturevalue("stand_in")
    return sp.Device(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def scan(tmp_path):
    return write_scan(tmp_path / "scan.h5")


@pytest.fixture
def reference_data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir() and not os.environ.get("CI"):
        pytest.skip("the reference data are not beside this checkout")
    return folder


@pytest.fixture
def program():
    """Finds `bart` and ISMRMRD's tools, which CI installs."""

    def find(name):
        if not shutil.which(name) and not os.environ.get("CI"):
            pytest.skip(f"{name} is not installed")
        return name

    return find
