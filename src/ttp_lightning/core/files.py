"""Atomic writes, file locks, text and CSV encoding, and the cache directory."""

import csv
import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from ttp_lightning.core.errors import UserError

# Both mark an output directory, so that image listing can omit a command's output.
CONFIG_FILE = "config.yaml"
WRITTEN_LIST_FILE = ".written"
# Spreadsheets evaluate a cell that starts with one of these.
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A sibling, because a rename is atomic only within one file system.
    temporary_path = path.with_name(f".{path.name}.partial")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes | memoryview) -> None:
    """Write `content` to `path` atomically."""
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path` atomically as UTF-8, escaping the surrogates of undecodable paths."""
    write_bytes(path, text.encode(errors="backslashreplace"))


def read_text(path: Path) -> str:
    """Read `path` as UTF-8 with an optional byte order mark, or raise UserError."""
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{path} is not in UTF-8. Save it again with that encoding.") from error


def format_csv(rows: Iterable[Iterable[object]]) -> str:
    """Return `rows` as CSV text, with strings escaped so that none is evaluated as a formula."""
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_escape_formula, row) for row in rows)
    return buffer.getvalue()


def create_directory_lock(directory: Path) -> FileLock:
    """Return a blocking inter-process lock for short operations on the files in `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    return FileLock(directory / ".turn")


def get_file_signature(path: Path) -> tuple[int, int] | None:
    """Return the size and modification time of `path`, or None if stat fails."""
    with suppress(OSError):
        status = path.stat()
        return status.st_size, status.st_mtime_ns
    return None


def get_cache_directory() -> Path:
    """Return this package's directory in the user's cache."""
    return user_cache_path("ttp-lightning")


def find_package_directory(name: str) -> Path:
    """Return the directory of the installed package `name`, without importing the package."""
    spec = find_spec(name)
    assert spec is not None and spec.origin is not None
    return Path(spec.origin).parent


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_PREFIXES) else value


def get_resource_directory(name: str) -> Path:
    """Return conf/ or experiments/: inside the package in a wheel, beside src/ in a checkout."""
    package_directory = Path(__file__).resolve().parents[1]
    bundled_directory = package_directory / "_bundled"
    root = bundled_directory if bundled_directory.is_dir() else package_directory.parents[1]
    return root / name
