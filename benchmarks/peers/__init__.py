"""The workloads in other libraries. Each module has `run(job)`, and imports its library at once."""
