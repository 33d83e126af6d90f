"""A ttp_released step against the fp32 eager baseline: speed, memory and loss curves."""

from contextlib import redirect_stdout
from dataclasses import replace
from pathlib import Path
from statistics import mean, median
from sys import stderr
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import torch
from hydra import compose, initialize_config_dir
from tabulate import tabulate

from benchmarks.arguments import create_data_parser
from benchmarks.baseline_training import run_baseline_steps
from benchmarks.commands import read_metric, run_command
from ttp_lightning.cli.arguments import quote_text_option
from ttp_lightning.config.loading import get_config_directory
from ttp_lightning.config.schema import TrainSettings, read_settings
from ttp_lightning.core.classes import get_class_table
from ttp_lightning.core.hardware import Hardware
from ttp_lightning.training.plan import TrainingPlan, plan_training
from ttp_lightning.training.run import run_training

TRAIN_OVERRIDES = ("target=555", "method=ttp_released", "victims=[]", "trainer.log_every_n_steps=1")
TIMED_STEP_COUNT = 3
# The two implementations draw different dropout masks. Small images allow a longer curve.
CURVE_OVERRIDES = (
    "method.generator.dropout=0",
    "data.size=64",
    "data.batch_size=4",
    "compile=false",
)
CURVE_STEP_COUNT = 30


class StepTimes(NamedTuple):
    """Seconds per step of the baseline and of `train`, and `train`'s seconds outside its steps."""

    baseline_seconds: float
    optimized_seconds: float
    startup_seconds: float

    @property
    def speedup(self) -> float:
        return self.baseline_seconds / self.optimized_seconds


def plan_from_overrides(overrides: tuple[str, ...], out: Path) -> TrainingPlan:
    """Return the plan that `train` builds for the command-line `overrides`."""
    arguments = [quote_text_option(override, False) for override in (*overrides, f"out={out}")]
    with initialize_config_dir(str(get_config_directory()), version_base="1.3"):
        settings = read_settings(compose("train", arguments), TrainSettings)
    (target,) = get_class_table().resolve_all(settings.target)
    return plan_training(settings, target)


def measure_step_times(overrides: tuple[str, ...], step_count: int, directory: Path) -> StepTimes:
    """Time `step_count` steps of each implementation, after a warm-up."""
    overrides += (f"trainer.max_steps={2 * step_count}", f"trainer.log_every_n_steps={step_count}")
    # A periodic checkpoint would take time and add a row to metrics.csv.
    cost = run_command(
        "train",
        *overrides,
        "checkpoint_seconds=86400",
        "out=optimized",
        working_directory=directory,
    )
    warmup_end, end = read_metric(directory / "optimized", "seconds")
    plan = plan_from_overrides(overrides, directory / "baseline")
    _, *baseline_steps = run_baseline_steps(plan, step_count + 1)
    torch.cuda.empty_cache()
    baseline_seconds = median(step.seconds for step in baseline_steps)
    return StepTimes(baseline_seconds, (end - warmup_end) / step_count, cost.seconds - end)


def compare_speed(overrides: tuple[str, ...], directory: Path) -> None:
    """Compiles wherever `compile=auto` would for a long run."""
    hardware = Hardware.select()
    compile_override = f"compile={hardware.bf16 or hardware.device.type == 'cuda'}"
    overrides += ("data.batch_size=4", compile_override)
    times = measure_step_times(overrides, TIMED_STEP_COUNT, directory)
    print(
        f"Batch 4, {hardware}, {compile_override}: {times.optimized_seconds:.2f} s per step, "
        f"against {times.baseline_seconds:.2f} s in fp32 eager. Speed-up {times.speedup:.2f}",
        flush=True,
    )


def measure_memory(overrides: tuple[str, ...], directory: Path) -> None:
    cost = run_command(
        "train", *overrides, "trainer.max_steps=2", "out=run", working_directory=directory
    )
    (step_seconds,) = np.diff(read_metric(directory / "run", "seconds"))
    print(f"Batch 20: {cost.gigabytes:.1f} GB, {step_seconds:.0f} s per step", flush=True)


def compare_curves(overrides: tuple[str, ...], directory: Path) -> None:
    overrides += (*CURVE_OVERRIDES, f"trainer.max_steps={CURVE_STEP_COUNT}")
    curves = {}
    # The second is a control: how far training amplifies a difference the size of fp32 rounding.
    for name, weight_noise in (("baseline", 0.0), ("baseline, weight noise 1e-6", 1e-6)):
        plan = plan_from_overrides(overrides, directory / "baseline")
        steps = run_baseline_steps(plan, CURVE_STEP_COUNT, weight_noise)
        curves[name] = [step.loss for step in steps]
    for precision in ("fp32", "bf16"):
        plan = plan_from_overrides(overrides, directory / precision)
        # Emulated bf16 is slow, but it rounds as native bf16 does.
        hardware = Hardware(plan.hardware.device, bf16=precision == "bf16")
        with redirect_stdout(stderr):
            run_training(replace(plan, hardware=hardware))
        curves[precision] = read_metric(plan.output_directory, "loss")
    rows = []
    for name, curve in curves.items():
        errors = 100 * np.abs(np.divide(curve, curves["baseline"]) - 1)
        rows.append((name, curve[0], mean(curve[-10:]), errors[0], errors.mean(), errors.max()))
    headers = ["", "first loss", "last ten", "first error %", "mean error %", "max error %"]
    print(tabulate(rows, headers, floatfmt=".3f"), flush=True)


BENCHMARKS = {"memory": measure_memory, "speed": compare_speed, "curves": compare_curves}


def main() -> None:
    parser = create_data_parser(__doc__)
    parser.add_argument("--only", choices=BENCHMARKS)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else BENCHMARKS:
        with TemporaryDirectory() as directory:
            BENCHMARKS[name]((*TRAIN_OVERRIDES, f"data.root={arguments.data}"), Path(directory))


if __name__ == "__main__":
    main()
