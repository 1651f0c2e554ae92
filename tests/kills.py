"""Stop reconstructions at random moments. Run it as `python -m tests.kills [COUNT]`."""

import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import opkit
from opkit.io.staging import SCRATCH_PREFIX

COMMAND = [sys.executable, "-c", "from opkit.recipes.cli import main; main()"]
SIGNALS = signal.SIGKILL, signal.SIGINT, signal.SIGTERM


def start(scan, output, *flags, **options):
    command = [*COMMAND, "sense", "-i", scan, "-o", output, "--overwrite", *flags]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **pipes, **options)


def images(folder):
    return {path.name: path.read_bytes() for path in folder.glob("*.nii")}


def main(count=20):
    """Each run would replace the images of an earlier one, which had other settings."""
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        scan, old, new = (Path(folder, name) for name in ("scan.h5", "old", "new"))
        opkit.recipes.simulate(scan, opkit.recipes.Protocol(size=16, coils=3, repetitions=12))
        start(scan, old, "-n", "1").communicate()
        began = time.monotonic()
        start(scan, new).communicate()
        seconds = time.monotonic() - began
        for number in range(count):
            output, stop = shutil.copytree(old, Path(folder, str(number))), SIGNALS[number % 3]
            process = start(scan, output)
            time.sleep(rng.uniform(0, seconds))
            process.send_signal(stop)
            _, errors = process.communicate(timeout=60)
            state = next((x.name for x in (old, new) if images(x) == images(output)), "BROKEN")
            opkit.io.load_result(output / "sense.h5")
            scratch = ", scratch left" * any(output.glob(f"{SCRATCH_PREFIX}*"))
            print(f"{stop.name}: {state} results{scratch}", errors, flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
