"""Time ESPIRiT in opkit, BART and SigPy, each with its defaults, and print a Markdown table."""

import argparse
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import sigpy.mri

import opkit
from opkit import threads
from opkit.arrays import Array
from opkit.simulation import phantom

NOISE = 0.01


def simulated(size: int, coils: int) -> Array:
    kspace = opkit.Sense(phantom.coil_maps(size, coils))(phantom.head(size))
    real, imaginary = np.random.default_rng(0).normal(0, NOISE, (2, *kspace.shape))
    return (kspace + real + 1j * imaginary).astype(np.complex64)


def contenders(kspace: Array, folder: Path) -> dict[str, Callable[[], object]]:
    """BART's time includes starting it, and its files in `folder`."""
    volume = kspace.reshape(*kspace.shape, *[1] * (4 - kspace.ndim))
    opkit.io.write_cfl(folder / "kspace.cfl", np.moveaxis(volume, 0, -1))
    command = ["bart", "ecalib", "-m1", "kspace", "maps"]
    return {
        "opkit": lambda: opkit.calibration.espirit(kspace),
        "BART": lambda: subprocess.run(command, cwd=folder, check=True, capture_output=True),
        "SigPy": lambda: sigpy.mri.app.EspiritCalib(kspace, show_pbar=False).run(),
    }


def median_seconds(runs: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """After a round to warm up. They take turns, so that a slow spell falls on all of them."""
    timings = {name: [] for name in runs}
    for _ in range(1 + rounds):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            timings[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds[1:]) for name, seconds in timings.items()}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.espirit", description=__doc__)
    parser.add_argument("kspace", nargs="?", type=Path, help="a .npy file, (coil, *grid)")
    parser.add_argument("--size", type=int, default=256, help="of the simulated scan")
    parser.add_argument("--coils", type=int, default=8, help="of the simulated scan")
    parser.add_argument("--rounds", type=int, default=5, help="timings to take the median of")
    arguments = parser.parse_args()
    if arguments.kspace:
        kspace = opkit.io.read_array(arguments.kspace)
    else:
        kspace = simulated(arguments.size, arguments.coils)
    with tempfile.TemporaryDirectory() as folder:
        results = median_seconds(contenders(kspace, Path(folder)), arguments.rounds)
    print(f"\n{kspace.shape}, on {threads.available()} threads\n")
    print("| | Seconds | Times opkit's |\n|---|--:|--:|")
    for name, seconds in results.items():
        print(f"| {name} | {seconds:.3g} | {seconds / results['opkit']:.1f} |")


if __name__ == "__main__":
    main()
