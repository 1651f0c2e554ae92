import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from tests.scans import write_scan

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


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
