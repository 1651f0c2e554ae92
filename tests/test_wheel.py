import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
IMPORT_ALL = """
import importlib, sys
for name in sys.argv[2:]:
    assert importlib.import_module(name).__file__.startswith(sys.argv[1]), name
import opkit
assert opkit.Sense and opkit.recipes.lowrank and opkit.nets.load("demo")
"""


def test_every_module_imports_from_the_built_wheel(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    skipped = shutil.ignore_patterns(".*", "build", "demo", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=skipped)
    install = ["install", "--quiet", "--no-deps", "--no-build-isolation", "--target", site, source]
    subprocess.run([sys.executable, "-m", "pip", *install], check=True)

    modules = [
        ".".join(Path(folder, name).relative_to(ROOT).with_suffix("").parts)
        for folder, _, names in os.walk(ROOT / "opkit", followlinks=True)
        for name in names
        if name.endswith(".py") and name != "__init__.py"
    ]
    assert "opkit.recipes.cli" in modules
    command = [sys.executable, "-c", IMPORT_ALL, site, "opkit.nets", *modules]
    subprocess.run(command, cwd=site, check=True)
    assert {path.name for path in site.iterdir() if path.suffix == ""} == {"bin", "opkit"}
