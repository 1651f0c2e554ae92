"""Time the low-rank normal operator in opkit and its peers, and print Markdown tables."""

import argparse

from benchmarks import runner
from benchmarks.contenders import CONTENDERS, REFERENCE
from benchmarks.workloads import WORKLOADS
from opkit import threads


def table(results: dict[str, runner.Result]) -> str:
    rows = [
        "| | Normal, s | Speed | Error | Set-up, s | Peak, MB | Settings |",
        "|---|--:|--:|--:|--:|--:|---|",
    ]
    for name, result in results.items():
        speed = results[REFERENCE].seconds / result.seconds
        settings = ", ".join(f"{key}={value:.3g}" for key, value in result.settings.items())
        rows.append(
            f"| {name} | {result.seconds:.3g} | {speed:.2f}x | {result.error:.1e} "
            f"| {result.setup_seconds:.2f} | {result.peak_megabytes:.0f} | {settings} |"
        )
    return "\n".join(rows)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--rounds", type=int, default=7, help="timings to take the median of")
    arguments = parser.parse_args()
    names = [name for name in CONTENDERS if name in (*arguments.contenders, REFERENCE)]
    for workload in arguments.workloads:
        print(f"\n{workload}, on {threads.available()} threads\n", flush=True)
        print(table(runner.run(workload, names, arguments.rounds)), flush=True)


if __name__ == "__main__":
    main()
