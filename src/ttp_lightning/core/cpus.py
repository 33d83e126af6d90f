"""The number of CPUs that this process may use."""

import os


def count_available_cpus() -> int:
    """Return the size of the CPU affinity mask, which SLURM, taskset and containers restrict."""
    # os.process_cpu_count needs Python 3.13.
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
