"""Lightning profilers that a benchmark passes to `train` as `trainer.profiler`."""

import json
import time
from pathlib import Path

import numpy as np
from pytorch_lightning.profilers import Profiler
from torch.autograd.profiler import profile
from torch.autograd.profiler_util import FunctionEvent

from benchmarks.commands import run_command_in_process

# Lightning's actions for fetching a batch, which begins a step, and for its transfer hooks.
FETCH_ACTION = "[_TrainingEpochLoop].train_dataloader_next"
TRANSFER_ACTION_SUFFIX = ".batch_to_device"
EPOCH_ACTION = "run_training_epoch"
OPERATOR_PREFIX = "aten::"
WARMUP_STEP_COUNT = 2


class StepProfiler(Profiler):
    """Writes the result of `compute_results` to the JSON file `path`, after the fit."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self.path = Path(path)

    def compute_results(self) -> dict[str, float]:
        raise NotImplementedError

    def summary(self) -> str:
        self.path.write_text(json.dumps(self.compute_results()))
        return ""

    @classmethod
    def profile_training(cls, directory: Path, *overrides: str) -> dict[str, float]:
        """Run `train` with this profiler, writing under the empty `directory`."""
        path = directory / "profile.json"
        run_command_in_process(
            "train",
            *(*overrides, "victims=[]", "checkpoint_seconds=86400", f"out={directory / 'run'}"),
            f"+trainer.profiler={{_target_:{cls.__module__}.{cls.__name__},path:'{path}'}}",
        )
        return json.loads(path.read_text())


class DataTimeProfiler(StepProfiler):
    """The mean time per step of fetching and rendering a batch, in wall time and in CPU time."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._step_starts: list[np.ndarray] = []
        self._data_seconds = {"fetch": [], "render": []}

    def start(self, action_name: str) -> None:
        if action_name == FETCH_ACTION or action_name.endswith(TRANSFER_ACTION_SUFFIX):
            self._action_start = _read_clocks()
        if action_name == FETCH_ACTION:
            self._step_starts.append(self._action_start)

    def stop(self, action_name: str) -> None:
        if action_name == FETCH_ACTION or action_name.endswith(TRANSFER_ACTION_SUFFIX):
            part = "fetch" if action_name == FETCH_ACTION else "render"
            self._data_seconds[part].append(_read_clocks() - self._action_start)

    def compute_results(self) -> dict[str, float]:
        durations = {"step": np.diff(self._step_starts, axis=0), **self._data_seconds}
        return {
            f"{part}_{clock}": float(seconds)
            for part, rows in durations.items()
            for clock, seconds in zip(
                ("wall", "cpu"), np.mean(rows[WARMUP_STEP_COUNT:], axis=0), strict=True
            )
        }


class OperatorProfiler(StepProfiler):
    """The count of outermost operator calls in a whole step, and its wall time outside of them.

    That time is the least of any step. It includes torch's profiler, and excludes dispatching.
    """

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._profile: profile | None = None
        self._steps: list[tuple[int, float]] = []

    def start(self, action_name: str) -> None:
        if action_name == FETCH_ACTION:
            self._finish_step()
            self._profile = profile().__enter__()
            self._step_start = time.perf_counter()

    def stop(self, action_name: str) -> None:
        if action_name == EPOCH_ACTION and self._profile is not None:
            self._profile.__exit__(None, None, None)

    def compute_results(self) -> dict[str, float]:
        counts, seconds = zip(*self._steps[WARMUP_STEP_COUNT:], strict=True)
        return {"operator_count": np.median(counts), "outside_seconds": min(seconds)}

    def _finish_step(self) -> None:
        if self._profile is None:
            return
        step_seconds = time.perf_counter() - self._step_start
        self._profile.__exit__(None, None, None)
        operators = list(filter(_is_outermost_operator, self._profile.function_events))
        operator_seconds = sum(event.cpu_time_total for event in operators) / 1e6
        self._steps.append((len(operators), step_seconds - operator_seconds))


def _is_outermost_operator(event: FunctionEvent) -> bool:
    parent = event.cpu_parent
    while parent is not None and not parent.name.startswith(OPERATOR_PREFIX):
        parent = parent.cpu_parent
    return parent is None and event.name.startswith(OPERATOR_PREFIX)


def _read_clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.thread_time()])
