"""Time `opkit lowrank` on the `oscillate` workload as a file, with one slice and with ten."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

from benchmarks.measure import megabytes
from benchmarks.workloads import WORKLOADS
from opkit import recipes
from opkit.io import Problem, Repetition, write_forge
from opkit.recipes import slices

ITERATIONS = 20
OPKIT = [sys.executable, "-c", "from opkit.recipes.cli import main; main()"]


def write_scan(path: Path, count: int) -> None:
    work = WORKLOADS["oscillate"]["large"]()
    frames = zip(work.data(), work.coord, work.shot_phase, strict=True)
    repetitions = {r: Repetition(y, k, work.times, phase) for r, (y, k, phase) in enumerate(frames)}
    problem = Problem(work.maps, work.field_hz, repetitions)
    write_forge(path, [problem] * count, (240, 240, 2), {"v": work.basis.T})


def command(*arguments: object) -> tuple[float, float]:
    """Its seconds, and its peak resident megabytes."""
    start = time.perf_counter()
    with subprocess.Popen([*OPKIT, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, megabytes("VmHWM", process.pid))
            time.sleep(0.01)
    if process.returncode:
        raise SystemExit(process.returncode)
    return time.perf_counter() - start, peak


def share_outside_the_solver(scan: Path, output: Path) -> float:
    """Of a run in this process: reading, checking, writing and the report."""
    solving, solve = [], slices.solve_lowrank

    def timed(*arguments: object) -> object:
        start = time.perf_counter()
        solution = solve(*arguments)
        solving.append(time.perf_counter() - start)
        return solution

    with mock.patch.object(slices, "solve_lowrank", timed):
        start, settings = time.perf_counter(), recipes.Settings(iterations=ITERATIONS)
        recipes.lowrank(scan, output, settings, overwrite=True, progress=False)
        return 1 - sum(solving) / (time.perf_counter() - start)


def main() -> None:
    print(f"opkit --help: {min(command('--help')[0] for _ in range(3)):.2f} s")
    with tempfile.TemporaryDirectory() as scratch:
        for count in 1, 10:
            scan, output = Path(scratch, f"{count}.h5"), Path(scratch, f"out{count}")
            write_scan(scan, count)
            if count == 1:
                print(f"Outside the solver: {share_outside_the_solver(scan, output):.1%}")
            flags = "-i", scan, "-o", output, "-n", ITERATIONS, "--overwrite"
            print("{} slices: {:.1f} s, {:.0f} MB".format(count, *command("lowrank", *flags)))


if __name__ == "__main__":
    main()
