"""Running a command in a subprocess, and reading its time, memory and results."""

import contextlib
import csv
import runpy
import sys
import time
from dataclasses import dataclass
from itertools import count, takewhile
from pathlib import Path
from unittest.mock import patch

import psutil

from ttp_lightning.data.splits import find_split
from ttp_lightning.storage.records import RESULTS_FILE, Record, read_records

POLLS_PER_SECOND = 20


@dataclass(frozen=True)
class Cost:
    """Wall time, and the main process's peak RSS plus the peak USS of its children."""

    seconds: float
    gigabytes: float


def run_command(command: str, *overrides: str, working_directory: Path) -> Cost:
    """Run `python -m ttp_lightning.<command>` with its stdout on stderr. Exits if it fails."""
    start, peak_rss, peak_child_uss = time.perf_counter(), 0, 0
    argv = [sys.executable, "-m", f"ttp_lightning.{command}", *overrides]
    process = psutil.Popen(argv, cwd=working_directory, stdout=sys.stderr)
    try:
        for poll_index in takewhile(lambda _: process.poll() is None, count()):
            with contextlib.suppress(psutil.Error):
                peak_rss = max(peak_rss, process.memory_info().rss)
                if poll_index % POLLS_PER_SECOND == 0:
                    children = process.children(recursive=True)
                    child_uss = sum(child.memory_full_info().uss for child in children)
                    peak_child_uss = max(peak_child_uss, child_uss)
            time.sleep(1 / POLLS_PER_SECOND)
    finally:
        if process.poll() is None:  # The caller was interrupted or timed out.
            process.kill()
            process.wait()
    if process.returncode:
        sys.exit(f"{command} exited with status {process.returncode}.")
    return Cost(time.perf_counter() - start, (peak_rss + peak_child_uss) / 1e9)


def run_command_in_process(command: str, *overrides: str) -> float:
    """Like `run_command`, but without importing the libraries again. Returns the wall time."""
    start = time.perf_counter()
    with patch.object(sys, "argv", [command, *overrides]), contextlib.redirect_stdout(sys.stderr):
        runpy.run_module(f"ttp_lightning.{command}", run_name="__main__")
    return time.perf_counter() - start


def evaluate_generators(generators: Path, data: Path, *overrides: str, out: Path) -> list[Record]:
    """Score `generators` on the validation images in `data`, and return the records in `out`."""
    paths = (f"generators={generators}", f"data.root={data}", f"out={out}")
    run_command(
        "evaluate",
        *paths,
        *overrides,
        "noise_control=false",
        "examples=0",
        working_directory=out.parent,
    )
    return read_records(out / RESULTS_FILE)


def read_metric(run_directory: Path, name: str) -> list[float]:
    """Return the column `name` of a run's metrics.csv."""
    with (run_directory / "metrics.csv").open(newline="") as file:
        return [float(row[name]) for row in csv.DictReader(file)]


def require_validation_split(data: Path) -> None:
    """Exit unless `data` has a validation split, without which `train` runs only a sample check."""
    if not data.is_dir() or find_split(data, "val") is None:
        sys.exit(f"{data} has no val/ directory, so no target rate can be measured on it.")
