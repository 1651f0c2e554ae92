"""Solve the same problems in opkit and its peers, and write a table, JSON and a chart."""

import argparse
import itertools
import sys
from collections.abc import Sequence
from pathlib import Path

from benchmarks import report, runner, tuning
from benchmarks.workloads import SIZES, TINY, WORKLOADS
from opkit.checks import InputError, check_count, check_number
from opkit.gpu import DEVICES, as_device


def parse(argv: Sequence[str] | None) -> tuple[argparse.Namespace, runner.Options]:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    add, default = parser.add_argument, runner.Options()
    for flag, names in (
        ("--workloads", [*WORKLOADS, *runner.NETWORKS]),
        ("--contenders", report.LABELS),
    ):
        add(flag, nargs="+", choices=names, default=names, metavar="NAME", help=", ".join(names))
    add("--sizes", nargs="+", choices=(TINY, *SIZES), default=SIZES)
    add("--device", choices=DEVICES, default="cpu")
    add("--iterations", type=int, help=f"{runner.CG_ITERATIONS}, or {runner.NETWORK_STEPS} steps")
    add("--rounds", type=int, default=default.rounds, help="runs of a quick solve")
    add("--budget", type=float, default=default.budget, help="seconds for a peer that is losing")
    add("--tune", action="store_true", help="first search for the best settings, and store them")
    add("--output", type=Path, default=runner.REFERENCES.parent, help="the folder for the results")
    chosen = parser.parse_args(argv)
    try:
        as_device(DEVICES[chosen.device])
        check_count("--iterations", 2 if chosen.iterations is None else chosen.iterations, 2)
        check_count("--rounds", chosen.rounds)
        check_number("--budget", chosen.budget)
    except InputError as error:
        parser.exit(2, f"error: {error}\n")
    device = DEVICES[chosen.device]
    return chosen, runner.Options(device, chosen.iterations, chosen.rounds, chosen.budget)


def main(argv: Sequence[str] | None = None) -> int:
    chosen, options = parse(argv)
    runner.preload(chosen.workloads, chosen.contenders)
    machine, cases = report.describe_machine(options.device), {}
    for workload, size in itertools.product(chosen.workloads, chosen.sizes):
        case = runner.make_case(workload, size, options)
        if chosen.tune and workload in WORKLOADS:
            for name in case.entrants:
                if name in chosen.contenders and not case.obstacle(name):
                    tuning.tune(case, name)
        cases[case.name] = runner.compare(case, chosen.contenders)
        print(report.table(case.name, cases[case.name]), flush=True)
    print(report.summary(cases))
    report.write(cases, machine, chosen.output)
    print(f"Wrote results.md, results.json and results.png to {chosen.output}")
    outcomes = (outcome for case in cases.values() for outcome in case.values())
    return any(str(outcome).startswith(runner.FAILED) for outcome in outcomes)


if __name__ == "__main__":
    sys.exit(main())
