"""Hydra launchers that run each job of a sweep in a separate process, or only compose it."""

import os
import signal
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import TYPE_CHECKING, cast

from hydra._internal.core_plugins.basic_launcher import BasicLauncher
from hydra.core.utils import JobReturn, JobStatus
from hydra.errors import CompactHydraException
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig

from ttp_lightning.core.cpus import count_available_cpus
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.sweep_state import (
    JOB_VARIABLE,
    STOP_SIGNALS,
    is_in_sweep,
    read_status,
    write_status,
)

if TYPE_CHECKING:  # Every Hydra application imports this plugin, so it must not load our configs.
    from ttp_lightning.cli.sweep import SweepTask


class ValidationLauncher(BasicLauncher):
    """Hydra's in-process launcher, which ignores the options of the launcher that it replaces."""

    def __init__(self, **launcher_options: object) -> None:
        super().__init__()


class ProcessLauncher(Launcher):
    """Run `jobs` processes in parallel, or one on each GPU index in `gpus`.

    A crash then ends only one job. DDP ranks, which reuse the arguments of rank 0, also rerun one
    job instead of the whole sweep.
    """

    def __init__(self, jobs: int, gpus: Sequence[int] | None) -> None:
        is_list = isinstance(gpus, Sequence) and not isinstance(gpus, str) and len(gpus) > 0
        if type(jobs) is not int or jobs < 1 or not (gpus is None or is_list):
            raise UserError(
                f"hydra.launcher.jobs={jobs} must be 1 or more, and hydra.launcher.gpus={gpus} "
                "null or a list such as [0,1]."
            )
        # The indices in `gpus` are relative to the devices that are visible to this process.
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        device_ids = [visible.split(",")[index] if visible else str(index) for index in gpus or ()]
        gpu_environments = [{"CUDA_VISIBLE_DEVICES": device_id} for device_id in device_ids]
        self.slot_environments = gpu_environments or [{}] * jobs
        self.stop_signal: int | None = None

    def setup(
        self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig
    ) -> None:
        if not is_in_sweep():
            # Hydra prints this type without a traceback.
            raise CompactHydraException("The config sets hydra.mode=MULTIRUN. Add -m.")
        hydra_overrides = [
            override
            for override in config.hydra.overrides.hydra
            if not override.lstrip("+~").startswith("hydra.mode=")
        ]
        self.task = cast("SweepTask", task_function)
        # The mode override stops a job from sweeping again.
        self.shared_overrides = [*hydra_overrides, "hydra.mode=RUN"]

    def launch(
        self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int
    ) -> Sequence[JobReturn]:
        jobs = enumerate(job_overrides, initial_job_idx)
        pending = deque((index, overrides) for index, overrides in jobs if not read_status(index))
        # The job index and the process in each busy slot.
        running: dict[int, tuple[int, BaseProcess]] = {}

        def forward_signal(signal_number: int, frame: object) -> None:
            self.stop_signal = signal_number
            for _, process in running.values():
                _send_signal(process, signal_number)

        old_handlers = {number: signal.signal(number, forward_signal) for number in STOP_SIGNALS}
        while running or (pending and not self.stop_signal):
            for slot in set(range(len(self.slot_environments))) - running.keys():
                if pending and not self.stop_signal:
                    job_index, overrides = pending.popleft()
                    process = self._start_job(job_index, overrides, slot)
                    running[slot] = job_index, process
                    if self.stop_signal:  # It arrived before the process was in `running`.
                        _send_signal(process, self.stop_signal)
            if running:
                wait([process.sentinel for _, process in running.values()])
            for slot, (job_index, process) in list(running.items()):
                if (exit_code := process.exitcode) is not None:
                    del running[slot]
                    if not read_status(job_index):
                        write_status(job_index, f"stopped with status {exit_code}")
        for signal_number, handler in old_handlers.items():
            signal.signal(signal_number, handler)
        if self.stop_signal:
            raise SystemExit(128 + self.stop_signal)
        # The actual statuses are in the sweep's directory, as they are with a cluster launcher.
        return [JobReturn(list(job), status=JobStatus.COMPLETED) for job in job_overrides]

    def _start_job(self, job_index: int, overrides: Sequence[str], slot: int) -> BaseProcess:
        environment = {**os.environ, **self.slot_environments[slot], JOB_VARIABLE: str(job_index)}
        if (slot_count := len(self.slot_environments)) > 1:
            # Parallel jobs would otherwise each use every core.
            thread_count = max(1, count_available_cpus() // slot_count)
            environment.setdefault("OMP_NUM_THREADS", str(thread_count))
        print(f"\nJob {job_index}: {' '.join(overrides)}", flush=True)
        return self.task.start_process([*self.shared_overrides, *overrides], environment)


def _send_signal(process: BaseProcess, signal_number: int) -> None:
    assert process.pid is not None
    with suppress(ProcessLookupError):  # The job has just ended.
        os.kill(process.pid, signal_number)
