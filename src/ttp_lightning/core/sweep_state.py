"""The state that the jobs of a sweep share, through environment variables and a directory."""

import hashlib
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from ttp_lightning.core.files import write_text

DIRECTORY_VARIABLE = "TTP_SWEEP"
JOB_VARIABLE = "TTP_SWEEP_JOB"
STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
FINISHED = "finished"
FINISHED_BEFORE = "finished before"

_is_remote_validation = ContextVar("is_remote_validation", default=False)


def is_in_sweep() -> bool:
    """Whether this process is a sweep or one of its jobs."""
    return DIRECTORY_VARIABLE in os.environ


def is_remote_validation() -> bool:
    """Whether this process is validating jobs that will run on other machines' devices."""
    return _is_remote_validation.get()


@contextmanager
def set_remote_validation(is_remote: bool = True) -> Iterator[None]:
    """Make `is_remote_validation()` return `is_remote` inside the block."""
    token = _is_remote_validation.set(is_remote)
    try:
        yield
    finally:
        _is_remote_validation.reset(token)


def get_sweep_name() -> str | None:
    """Return a name that depends only on the command line and the working directory."""
    return Path(os.environ[DIRECTORY_VARIABLE]).name if is_in_sweep() else None


def get_status_path(job_index: int) -> Path:
    """Return the file that stores the status of a job."""
    return Path(os.environ[DIRECTORY_VARIABLE], f"job{job_index}.txt")


def get_sweep_results_path(out: Path) -> Path:
    """Return the file that collects the records which this sweep's jobs report under `out`."""
    name = hashlib.sha256(os.fsencode(out)).hexdigest()[:12]
    return Path(os.environ[DIRECTORY_VARIABLE], f"{name}.jsonl")


def clear_sweep_results() -> None:
    """Delete the records from an earlier invocation of the same sweep."""
    for path in Path(os.environ[DIRECTORY_VARIABLE]).glob("*.jsonl"):
        path.unlink(missing_ok=True)


def read_status(job_index: int) -> str | None:
    """Return the status of a job, or None if it has not ended."""
    path = get_status_path(job_index)
    return path.read_text(encoding="utf-8") if path.exists() else None


def write_status(job_index: int, status: str) -> None:
    """Store the status of a job. Only rank 0 writes."""
    if all(os.environ.get(name, "0") == "0" for name in ("LOCAL_RANK", "SLURM_PROCID")):
        write_text(get_status_path(job_index), status)
