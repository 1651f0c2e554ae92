"""BART's `pics`, on files in memory. Its axes are ours in reverse."""

import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.measure import Job, Result, megabytes
from benchmarks.workloads import Workload, distinct
from opkit import threads
from opkit.arrays import Array

FAINT = 1e-9  # `pics` takes zeros for missing samples, so this scale stands for no data


class Bart:
    def __init__(
        self, work: Workload, folder: Path, gpu: bool, serial: bool = False, lowmem: bool = False
    ) -> None:
        self.work, self.folder, self.peak_megabytes = work, folder, 0.0
        self.threads = 1 if serial else threads.available()
        self.flags = ["-w1", *["-g"] * gpu, *["-U"] * lowmem]
        self._write("maps", work.maps[:, None])
        if work.coord is not None:
            self.flags += ["-t", self._write("coord", _trajectory(work.coord)[:, None, None])]
        if work.basis is not None:
            self.flags += ["-B", self._write("basis", work.mixing.T[..., *[None] * 5])]

    def pics(self, y: Array, iterations: int, start: Array = None) -> tuple[Array, float]:
        """The image, and the seconds that BART reports, which leave out its own loading."""
        self._write("y", y[:, None, :, None] if self.work.coord is None else y[:, None, ..., None])
        warm = [] if start is None else ["-W", self._write("start", start[:, *[None] * 4])]
        log = self._call("pics", *self.flags, *warm, f"-i{iterations}", "y", "maps", "x")
        (seconds,) = re.findall(r"Total Time: ([\d.]+)", log)
        return self._read("x").reshape(self.work.ishape), float(seconds)

    def forward(self, x: Array) -> Array:
        """`pics` does not offer its forward model, so this is BART's bare transform."""
        work = self.work
        self._write("images", (work.maps * x[:, None])[:, :, None])
        if work.coord is None:
            self._call("fft", "-u", "3", "images", "k")
            spectra = self._read("k").reshape(len(x), *work.maps.shape)
            return np.tensordot(work.mixing, spectra, 1) * work.lines[:, None, :, None]
        arms, arm_of = distinct(work.coord)
        self._write("arms", _trajectory(arms.reshape(-1, *arms.shape[2:])))
        self._call("nufft", "-P", "arms", "images", "k")
        samples = self._read("k").reshape(len(x), len(work.maps), *arms.shape[:-1])
        pairs = zip(work.mixing, arm_of, strict=True)
        return np.stack([np.tensordot(row, samples[:, :, arm], 1) for row, arm in pairs])

    def _call(self, *arguments: str) -> str:
        log, env = self.folder / "log", {**os.environ, "OMP_NUM_THREADS": str(self.threads)}
        with log.open("w") as output:
            process = subprocess.Popen(
                ["bart", *arguments], cwd=self.folder, env=env, stdout=output, stderr=output
            )
        # ru_maxrss would not do: a child inherits it from its parent.
        while process.poll() is None:
            self.peak_megabytes = max(self.peak_megabytes, megabytes("VmHWM", process.pid))
            time.sleep(0.01)
        if process.returncode:
            raise RuntimeError(f"bart {arguments[0]}: {log.read_text().strip()[-200:]}")
        return log.read_text()

    def _write(self, name: str, array: Array) -> str:
        sizes = " ".join(map(str, reversed(array.shape)))
        (self.folder / f"{name}.hdr").write_text(f"# Dimensions\n{sizes}\n")
        np.ascontiguousarray(array, np.complex64).tofile(self.folder / f"{name}.cfl")
        return name

    def _read(self, name: str) -> Array:
        return np.fromfile(self.folder / f"{name}.cfl", np.complex64)


def _trajectory(coord: Array) -> Array:
    return np.concatenate([coord[..., ::-1], np.zeros_like(coord[..., :1])], axis=-1)


def run(job: Job) -> Result:
    """A whole solve, and a single iteration that tells the set-up apart and gives the error.

    From x, and without data, one iteration moves along the normal operator's product with x.
    The length of that step is unknown, so BART's errors leave out an overall scale.
    """
    y, reference, iterations = job.work.data(), job.reference, job.limits.iterations
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        bart = Bart(job.work, Path(folder), job.device >= 0, **job.settings)
        _, whole = bart.pics(y, iterations)
        peak = bart.peak_megabytes
        moved, single = bart.pics(FAINT * y, 1, reference.x)
        forward = bart.forward(reference.x)
    iteration = (whole - single) / (iterations - 1)
    return Result(
        setup_seconds=single - iteration,
        iteration_seconds=iteration,
        solve_seconds=whole,
        iterations=iterations,
        iterations_run=iterations,
        peak_megabytes=peak,
        forward_error=reference.forward_error(forward, any_scale=True),
        normal_error=reference.normal_error(reference.x - moved, any_scale=True),
        settings=job.settings,
    )
