"""The results as Markdown, as JSON and as a chart."""

import json
import platform
import re
import subprocess
from dataclasses import asdict
from importlib import metadata
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from benchmarks import runner
from benchmarks.contenders import CONTENDERS
from benchmarks.measure import TARGET_ERROR, Result
from benchmarks.runner import Outcomes
from opkit import threads

LABELS = {**{name: entry.label for name, entry in CONTENDERS.items()}, runner.EAGER: "eager torch"}
PACKAGES = (
    *("mri-opkit", "numpy", "scipy", "numba", "ducc0", "torch", "cupy-cuda12x", "cupy-cuda13x"),
    *("sigpy", "finufft", "cufinufft", "mri-nufft", "mrpro", "torchkbnufft"),
)
COLUMNS = (
    *("Solve, s", "Speed", "Set-up, s", "Iteration, ms", "Iteration speed", "Peak, MB"),
    *("Forward error", "Normal error"),
)


def write(cases: dict[str, Outcomes], machine: dict[str, Any], folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tables = *map(table, cases, cases.values()), summary(cases)
    (folder / "results.md").write_text("\n".join(tables))
    rows = [_record(case, name, outcomes) for case, outcomes in cases.items() for name in outcomes]
    document = {**machine, "target_error": TARGET_ERROR, "results": rows}
    (folder / "results.json").write_text(json.dumps(document, indent=2) + "\n")
    chart(cases).savefig(folder / "results.png", dpi=130)


def speed(result: Result, outcomes: Outcomes, time: str = "solve_seconds") -> float | None:
    """How many times faster than the fastest peer that meets the error target."""
    rivals = [getattr(peer, time) for peer in runner.accurate_peers(outcomes)]
    return min(rivals) / getattr(result, time) if rivals else None


def summary(cases: dict[str, Outcomes]) -> str:
    """A row for each case in which opkit and an accurate peer both ran."""
    header = "Workload", "Fastest peer", "Its solve, s", "Its error", "opkit, s", "Error", "Speed"
    rows = [[*header, "Iteration speed", "Tuned: error", "Speed", "Iteration speed"]]
    rows.append(["---"] * 2 + ["--:"] * (len(rows[0]) - 2))

    def ratios(result: Result | None, outcomes: Outcomes) -> list[str]:
        if result is None:
            return [""] * 3
        times = "solve_seconds", "iteration_seconds"
        return [_error(result), *(f"{speed(result, outcomes, time):.1f}x" for time in times)]

    for case, outcomes in cases.items():
        results, peers = runner.results(outcomes), runner.accurate_peers(outcomes)
        if peers and "opkit" in results:
            best, ours = min(peers, key=lambda peer: peer.solve_seconds), results["opkit"]
            name = next(name for name, result in results.items() if result is best)
            row = [case, LABELS[name], f"{'~' * best.extrapolated}{best.solve_seconds:.3g}"]
            row += [_error(best), f"{ours.solve_seconds:.3g}", *ratios(ours, outcomes)]
            rows.append(row + ratios(results.get("opkit-tuned"), outcomes))
    return "### Summary\n\n" + _markdown(rows)


def _error(result: Result) -> str:
    return f"{result.error:.1e}" if result.error else ""


def _markdown(rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def table(case: str, outcomes: Outcomes) -> str:
    rows = [["", *COLUMNS, "Notes"], ["---", *["--:"] * len(COLUMNS), "---"]]
    for name, outcome in outcomes.items():
        absent = isinstance(outcome, str)
        cells = [*[""] * len(COLUMNS), outcome] if absent else _cells(outcome, outcomes)
        rows.append([LABELS[name], *cells])
    return f"### {case}\n\n" + _markdown(rows)


def _cells(result: Result, outcomes: Outcomes) -> list[str]:
    def shown(value: float | None, form: str) -> str:
        return "" if value is None else form.format(value)

    notes = [
        result.extrapolated and f"extrapolated from {result.iterations_run} of {result.iterations}",
        not result.meets_target and "misses the error target",
        result.route,
        ", ".join(f"{key}={value}" for key, value in result.settings.items()),
    ]
    return [
        f"{'~' * result.extrapolated}{result.solve_seconds:.3g}",
        shown(speed(result, outcomes), "{:.2f}x"),
        f"{result.setup_seconds:.3f}",
        f"{1e3 * result.iteration_seconds:.1f}",
        shown(speed(result, outcomes, "iteration_seconds"), "{:.2f}x"),
        f"{result.peak_megabytes:.0f}",
        shown(result.forward_error, "{:.1e}"),
        shown(result.normal_error, "{:.1e}"),
        "; ".join(filter(None, notes)),
    ]


def _record(case: str, name: str, outcomes: Outcomes) -> dict[str, Any]:
    (workload, size), outcome = case.split(), outcomes[name]
    record = {"workload": workload, "size": size, "contender": name}
    if isinstance(outcome, str):
        return {**record, "absent": outcome}
    derived = {"extrapolated": outcome.extrapolated, "meets_target": outcome.meets_target}
    return {**record, **asdict(outcome), **derived, "speed": speed(outcome, outcomes)}


def chart(cases: dict[str, Outcomes]) -> Figure:
    """The whole solve's time, in a row for each case."""
    figure = Figure(figsize=(10, 1.6 + 0.32 * len(cases)), layout="constrained")
    ax, legend = figure.subplots(), {}
    for row, outcomes in enumerate(cases.values()):
        for name, result in runner.results(outcomes).items():
            colour, marker = f"C{list(LABELS).index(name)}", "o" if runner.is_peer(name) else "D"
            legend[name] = Line2D([], [], linestyle="", marker=marker, color=colour)
            style = {"color": colour, "markerfacecolor": "none" if result.extrapolated else colour}
            ax.plot(result.solve_seconds, row, marker if result.meets_target else "X", **style)
    ax.set_yticks(range(len(cases)), list(cases))
    ax.set(xscale="log", ylim=(len(cases) - 0.5, -0.5))
    ax.set_xlabel("Whole solve, s. Hollow: extrapolated. Cross: misses the error target.")
    ax.grid(alpha=0.3)
    figure.legend(
        legend.values(), [LABELS[name] for name in legend], loc="outside upper center", ncols=5
    )
    return figure


def describe_machine(device: int) -> dict[str, Any]:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    hardware = {"cpu": names[0] if names else platform.machine(), "threads": threads.available()}
    if device >= 0:
        hardware["gpu"] = _output("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")
    installed = {entry.name.lower().replace("_", "-"): entry for entry in metadata.distributions()}
    versions = {name: installed[name].version for name in PACKAGES if name in installed}
    if CONTENDERS["bart"].installed:
        versions["bart"] = _output("bart", "version")
    return {
        "device": "cpu" if device < 0 else "cuda",
        "hardware": hardware,
        "versions": {"python": platform.python_version(), **versions},
    }


def _output(*command: str) -> str:
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
