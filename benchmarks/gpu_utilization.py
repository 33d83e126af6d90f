"""Sampling a GPU's utilization with nvidia-smi while another process uses it."""

import shutil
import subprocess
import time
from statistics import mean
from threading import Event, Thread
from typing import Self

import torch

SAMPLE_INTERVAL_SECONDS = 0.5


class UtilizationMonitor:
    """A context manager that samples the first visible GPU. On the CPU it takes no samples."""

    def __init__(self, device: str) -> None:
        self.is_available = device == "cuda" and shutil.which("nvidia-smi") is not None
        # Pairs of `time.time()` and the percentage of the interval in which a kernel ran.
        self.samples: list[tuple[float, int]] = []
        self._stop_event = Event()
        self._thread = Thread(target=self._collect_samples, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stop_event.set()
        self._thread.join()

    def compute_mean(self, start_time: float, end_time: float) -> float | None:
        """Return the mean percentage between two values of `time.time()`, or None if unknown."""
        values = [value for sampled, value in self.samples if start_time <= sampled <= end_time]
        return mean(values) if values else None

    def _collect_samples(self) -> None:
        if not self.is_available:
            return
        # nvidia-smi ignores CUDA_VISIBLE_DEVICES, so an index might be another GPU's.
        argv = ["nvidia-smi", f"--id=GPU-{torch.cuda.get_device_properties(0).uuid}"]
        argv += ["--query-gpu=utilization.gpu", "--format=csv,noheader,nounits"]
        while not self._stop_event.wait(SAMPLE_INTERVAL_SECONDS):
            output = subprocess.run(argv, capture_output=True, text=True).stdout.strip()
            if output.isdecimal():  # A MIG instance reports "[N/A]".
                self.samples.append((time.time(), int(output)))
