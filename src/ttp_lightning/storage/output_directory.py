"""Restricts an output directory to one configuration, and to one process at a time."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from ttp_lightning.core.digest import compute_digest, flatten_mapping
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import CONFIG_FILE, WRITTEN_LIST_FILE, atomic_write, write_text

ABSENT = "absent"
# The stored and the current value, by dotted key.
Differences = dict[str, tuple[object, object]]


@contextmanager
def lock_output_directory(directory: Path) -> Iterator[None]:
    """Create `directory` and hold its lock. Raise if another process holds it."""
    directory.mkdir(parents=True, exist_ok=True)
    lock = FileLock(directory / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another process is writing to {directory}. Wait, or change out=."
        ) from None
    try:
        yield
    finally:
        lock.release()


def claim_files(directory: Path, names: Sequence[str]) -> None:
    """Record `names` as files that may be overwritten. Raise if an unrecorded one exists."""
    claims_path = directory / WRITTEN_LIST_FILE
    claimed_names = (
        claims_path.read_text(encoding="utf-8").splitlines() if claims_path.exists() else []
    )
    for name in names:
        if name not in claimed_names and (directory / name).exists():
            raise UserError(f"{directory} already holds {name}. Choose another out=.")
    write_text(claims_path, "\n".join(dict.fromkeys([*claimed_names, *names])))


def read_stored_settings(directory: Path, command: str) -> dict[str, Any]:
    """Return the config.yaml in `directory`. Raise unless `command` wrote it."""
    try:
        stored = yaml.load((directory / CONFIG_FILE).read_bytes(), yaml.CSafeLoader)
    except yaml.YAMLError:
        stored = None
    if not isinstance(stored, dict) or stored.pop("command", None) != command:
        raise UserError(
            f"{directory} already holds a {CONFIG_FILE} that {command} did not write. "
            "Choose another out=."
        )
    return stored


def find_differences(stored: Mapping[str, Any], current: Mapping[str, Any]) -> Differences:
    """Return the keys whose values differ, in sorted order."""
    pairs = {
        key: (stored.get(key, ABSENT), current.get(key, ABSENT)) for key in {*stored, *current}
    }
    return {key: pair for key, pair in sorted(pairs.items()) if pair[0] != pair[1]}


def check_output_directory(
    directory: Path,
    command: str,
    compare: Callable[[Mapping[str, Any]], Differences],
    result_names: Sequence[str],
    log_names: Sequence[str] = (),
) -> None:
    """Raise if this job would overwrite files that another job or the user wrote.

    `compare` receives the stored settings. A job that wrote none of `result_names` is replaced.
    """
    if not (directory / CONFIG_FILE).exists():
        for name in (*result_names, *log_names):
            if (directory / name).exists():
                raise UserError(f"{directory} already holds {name}. Choose another out=.")
        return
    stored = read_stored_settings(directory, command)
    if any((directory / name).exists() for name in result_names) and (
        differences := compare(stored)
    ):
        lines = [f"\n  {key}: {old} there, {new} now" for key, (old, new) in differences.items()]
        raise UserError(
            f"{directory} holds a run with other settings or input files. Change out=."
            + "".join(lines[:5])
        )


@dataclass(frozen=True)
class JobConfig:
    """The content of config.yaml. The dotted `unhashed_keys` do not affect the job's results."""

    command: str
    values: Mapping[str, Any]
    unhashed_keys: tuple[str, ...] = ()

    def compute_digest(self) -> str:
        return compute_digest(self._select_hashed_values(self.values))[:6]

    def check_directory(
        self, directory: Path, result_names: Sequence[str], log_names: Sequence[str] = ()
    ) -> None:
        check_output_directory(
            directory, self.command, self._find_differences, result_names, log_names
        )

    def save(self, directory: Path) -> None:
        with (
            atomic_write(directory / CONFIG_FILE) as temporary_path,
            temporary_path.open("w", encoding="utf-8") as file,
        ):
            content = {"command": self.command, **self.values}
            yaml.safe_dump(content, file, sort_keys=False, allow_unicode=True)

    def _find_differences(self, stored: Mapping[str, Any]) -> Differences:
        # None counts as absent, so that a new option which is unset invalidates no directory.
        stored_values, values = (
            {
                key: value
                for key, value in self._select_hashed_values(config).items()
                if value is not None
            }
            for config in (stored, self.values)
        )
        return find_differences(stored_values, values)

    def _select_hashed_values(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return flatten_mapping(values, self.unhashed_keys)
