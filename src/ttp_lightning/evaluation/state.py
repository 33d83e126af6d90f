"""The resumable state of one pass over the images, and the files that the pass writes."""

import json
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from ttp_lightning.core.digest import compute_digest
from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import (
    atomic_write,
    create_directory_lock,
    format_csv,
    write_bytes,
    write_text,
)
from ttp_lightning.evaluation.batch import BatchResult
from ttp_lightning.evaluation.counts import Counts
from ttp_lightning.evaluation.details import GALLERY_DIRECTORY, PER_IMAGE_HEADER
from ttp_lightning.storage.records import Record

SAVE_INTERVAL_SECONDS = 10.0


class EvaluationState:
    """One `Counts` per record template, summed over the first `batch_count` batches.

    The file name digests `templates` and `batching`, so only an identical pass resumes from it.
    """

    def __init__(self, directory: Path, templates: Sequence[Record], batching: object) -> None:
        record_keys = [(record.identity, record.generator, record.victim) for record in templates]
        self.path = directory / f".progress-{compute_digest([batching, *record_keys])}.json"
        self.rows_path = self.path.with_suffix(".csv")
        self.batch_count = self.row_bytes = 0
        self.counts = [Counts()] * len(templates)
        self._saved_at = time.monotonic()
        if self.path.exists():
            self._load_state()

    def add_result(self, result: BatchResult, write_files: bool) -> None:
        """Add the next batch. With `write_files`, store its outputs and periodically the state."""
        self.counts = [old + new for old, new in zip(self.counts, result.counts, strict=True)]
        self.batch_count += 1
        if not write_files:
            return
        directory = self.path.parent
        for name, png in result.gallery_images.items():
            with create_directory_lock(directory):
                write_bytes(directory / GALLERY_DIRECTORY / f"{name}.png", png)
        if result.csv_rows:
            directory.mkdir(parents=True, exist_ok=True)
            with self.rows_path.open("ab") as file:
                # A killed process may have written rows after it last saved the state.
                file.truncate(self.row_bytes)
                self.row_bytes += file.write(result.csv_rows.encode(errors="backslashreplace"))
        if time.monotonic() - self._saved_at >= SAVE_INTERVAL_SECONDS:
            self.save_state()

    def save_state(self) -> None:
        position = {"batches": self.batch_count, "row_bytes": self.row_bytes}
        write_text(self.path, json.dumps({**position, "counts": list(map(vars, self.counts))}))
        self._saved_at = time.monotonic()

    def delete_files(self) -> None:
        for path in (self.path, self.rows_path):
            path.unlink(missing_ok=True)

    def _load_state(self) -> None:
        try:
            stored = json.loads(self.path.read_bytes())
            self.batch_count, self.row_bytes = stored["batches"], stored["row_bytes"]
            self.counts = list(map(Counts.from_json, stored["counts"]))
            if self.row_bytes and self.rows_path.stat().st_size < self.row_bytes:
                raise ValueError(f"{self.rows_path} is shorter than row_bytes={self.row_bytes}")
        except (ValueError, TypeError, KeyError, OSError) as error:
            raise UserError(f"{self.path} is damaged. Delete it to start again.") from error


def merge_per_image_rows(states: Sequence[EvaluationState], path: Path) -> None:
    """Write the CSV rows of all passes to `path`, then delete their state files."""
    with atomic_write(path) as temporary_path, temporary_path.open("wb") as merged:
        merged.write(format_csv([PER_IMAGE_HEADER]).encode())
        for state in states:
            with state.rows_path.open("rb") as rows:
                shutil.copyfileobj(rows, merged)
    for state in states:
        state.delete_files()
