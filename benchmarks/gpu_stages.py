"""The stages of `make gpu-check`. Each returns its result as one line."""

import platform
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

import torch

from benchmarks.commands import (
    read_metric,
    require_validation_split,
    run_command,
    run_command_in_process,
)
from benchmarks.gpu_utilization import UtilizationMonitor
from benchmarks.released_step import TRAIN_OVERRIDES, measure_step_times
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.storage.records import RESULTS_FILE, read_records
from ttp_lightning.training.plan import GENERATOR_FILE, METRICS_FILE

ROOT = Path(__file__).parents[1]
FAST_TRAINING_SECONDS = 15
# The CPU only tests this script, so it gets less work.
SMALL_OVERRIDES = ("data.size=64", "data.batch_size=2", "data.target_limit=16")
RELEASED_OVERRIDES = {"cuda": ("compile=true",), "cpu": (*SMALL_OVERRIDES, "compile=false")}
TIMED_STEP_COUNTS = {"cuda": 20, "cpu": 3}
SCORED_IMAGE_COUNTS = {"cuda": 2000, "cpu": 8}


@dataclass
class DeviceCheck:
    """Runs commands on `device` with the ImageNet directory `data`, and writes to `directory`."""

    data: Path
    device: str
    directory: Path
    multi_training_seconds: float

    def __post_init__(self) -> None:
        require_validation_split(self.data)
        if Hardware.select().device.type != self.device:
            sys.exit("PyTorch finds no GPU. To try this check without one, add DEVICE=cpu.")

    def describe_environment(self) -> str:
        return f"{Hardware.select()}, Python {platform.python_version()}, torch {torch.__version__}"

    def run_tests(self) -> str:
        # Collecting the other files would need the optional dependencies.
        paths = [
            path for path in ROOT.glob("tests/**/test_*.py") if b"mark.cuda" in path.read_bytes()
        ]
        options = ("-q", "-m", "cuda", "-p", "no:cacheprovider")
        argv = [sys.executable, "-m", "pytest", *options, *sorted(paths)]
        if status := subprocess.run(argv, cwd=ROOT, stdout=sys.stderr).returncode:
            sys.exit(f"pytest exited with status {status}.")
        return "passed"

    def measure_fast_training(self) -> str:
        return self._measure_training("ttp_fast", "555", FAST_TRAINING_SECONDS)

    def measure_multi_training(self) -> str:
        return self._measure_training("ttp_multi", "paper10", self.multi_training_seconds)

    def measure_evaluation(self) -> str:
        """Score the file of `measure_multi_training`, after a warm-up run."""
        overrides = (f"generators={self.directory / 'ttp_multi'}", f"data.root={self.data}")
        overrides += ("victims=[densenet121]", "noise_control=false", "examples=0")
        for name, limit in (("warmup", 1), ("scores", SCORED_IMAGE_COUNTS[self.device])):
            out = self.directory / name
            seconds = run_command_in_process(
                "evaluate", *overrides, f"data.limit={limit}", f"out={out}"
            )
        records = read_records(out / RESULTS_FILE)
        image_count = sum(record.n for record in records)
        return (
            f"{image_count / seconds:,.1f} perturbed images/s on {image_count:,}. ttp_multi's mean "
            f"rate on DenseNet-121 for paper10 after {self.multi_training_seconds:.0f} s: "
            f"{mean(record.rate for record in records):.1f}% (the paper's: 81.6%)"
        )

    def measure_released_step(self) -> str:
        overrides = (*TRAIN_OVERRIDES, f"data.root={self.data}", *RELEASED_OVERRIDES[self.device])
        times = measure_step_times(overrides, TIMED_STEP_COUNTS[self.device], self.directory)
        return (
            f"{times.optimized_seconds:.3f} s per step, against {times.baseline_seconds:.3f} s for "
            f"the fp32 baseline. Speed-up {times.speedup:.2f} (goal: 3)"
        )

    def _measure_training(self, method: str, target: str, seconds: float) -> str:
        """Report the second half of the run, since the first includes cuDNN's autotuning."""
        out, max_time = self.directory / method, time.strftime("00:%H:%M:%S", time.gmtime(seconds))
        overrides = (f"method={method}", f"target={target}", f"data.root={self.data}", f"out={out}")
        overrides += (f"trainer.max_time={max_time}", "victims=[]")
        with UtilizationMonitor(self.device) as monitor:
            run_command("train", *overrides, working_directory=self.directory)
        steps, times = [0, *read_metric(out, "step")], [0, *read_metric(out, "seconds")]
        middle = max(index for index, elapsed in enumerate(times) if elapsed <= times[-1] / 2)
        duration = times[-1] - times[middle]
        batch_size = load_generator(out / GENERATOR_FILE).training["batch_size"]
        # The last step's row is the last write to this file.
        end_time = (out / METRICS_FILE).stat().st_mtime
        utilization = monitor.compute_mean(end_time - duration, end_time)
        return (
            f"{(steps[-1] - steps[middle]) * batch_size / duration:,.1f} images/s at batch "
            f"{batch_size}, {steps[-1]:,.0f} steps, GPU utilization "
            + ("not available" if utilization is None else f"{utilization:.0f}%")
        )
