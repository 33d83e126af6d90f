"""Running one job of a sweep in a new process, without importing the libraries again."""

import gc
import multiprocessing
import os
import runpy
import signal
import sys
from collections.abc import Mapping, Sequence
from multiprocessing import resource_tracker
from multiprocessing.process import BaseProcess

from hydra.core.utils import env_override

from ttp_lightning.cli.jobs import Command
from ttp_lightning.core.sweep_state import STOP_SIGNALS


def start_job_process(
    command: Command, arguments: Sequence[str], environment: Mapping[str, str]
) -> BaseProcess:
    """Start the equivalent of `python -m ttp_lightning.COMMAND *arguments` with `environment`.

    The first call starts the fork server, so its `environment` sets the variables that libraries
    read on import, such as OMP_NUM_THREADS.
    """
    # The calling process cannot fork, because validation may have initialized CUDA or OpenMP.
    # Forking is unsafe on macOS.
    context = (
        multiprocessing.get_context("forkserver")
        if sys.platform == "linux"
        else multiprocessing.get_context("spawn")
    )
    context.set_forkserver_preload([command.module_name])
    process = context.Process(target=_run_command, args=(command, arguments, dict(environment)))
    # The server inherits the signal mask. If a SIGTERM to the process group ended it, the job would
    # be reported as stopped before it has saved its checkpoint.
    resource_tracker.ensure_running()  # In Python 3.12, starting the tracker resets the mask.
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
    try:
        with env_override(dict(environment)):
            process.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)
    return process


def _run_command(command: Command, arguments: Sequence[str], environment: dict[str, str]) -> None:
    signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
    gc.freeze()  # A collection would copy every page that holds an object of the server.
    os.environ.update(environment)
    # Lightning starts the other ranks from sys.argv and the name of `__main__`.
    sys.argv[1:] = arguments
    runpy.run_module(f"ttp_lightning.{command.name}", run_name="__main__", alter_sys=True)
