"""Workloads, peers and the runner: `python -m benchmarks`."""
