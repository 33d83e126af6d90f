"""The record of one measurement, and reading and updating results.jsonl."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ttp_lightning.core.errors import UserError
from ttp_lightning.core.files import create_directory_lock, write_text
from ttp_lightning.storage.migrations import downgrade_record, is_crop_implied, upgrade_record

FORMAT_VERSION = 4
RESULTS_FILE = "results.jsonl"


@dataclass
class Record:
    """Counts for one attack, target, victim, defense and budget. See docs/formats.md."""

    attack: str
    target: int | None
    target_name: str
    victim: str
    defense: str
    eps: int
    protocol: str
    white_box: bool | None
    discriminators: list[str]
    generator: str
    generator_digest: str
    victim_digest: str
    images: str
    images_digest: str
    precision: str
    n: int = 0
    hits: int = 0
    clean_hits: int = 0
    labelled: int = 0
    clean_correct: int | None = None
    skipped: int = 0
    max_change: int = 0
    variant: dict[str, Any] | None = None
    sample: str | None = None
    images_stamp: str | None = None
    undefended_correct: int | None = None
    attacked_correct: int | None = None
    rms_change: float | None = None
    seconds: float | None = None
    size: int = 224
    noise_hits: int | None = None
    noise_correct: int | None = None
    most_affected: list[dict[str, Any]] | None = None
    examples: list[dict[str, str]] | None = None
    versions: dict[str, str] | None = None
    crop: str = "center"
    sample_check: bool = False
    excluded: int = 0
    victim_identity: str | None = None
    identity: str | None = None
    example_limit: int = 0
    dataset_identity: str | None = None
    surrogate_digest: str | None = None
    new_hits: int | None = None
    format_version: int = FORMAT_VERSION

    @property
    def rate(self) -> float:
        """The target rate, in percent."""
        return 100 * self.hits / self.n

    @property
    def subject(self) -> tuple[object, ...]:
        """The paths and options that the record measures, regardless of the files' content."""
        attack = self.generator or json.dumps(
            [self.attack, self.discriminators, self.variant], sort_keys=True
        )
        images = (self.images, self.protocol, self.sample, self.size)
        victim = (self.victim, self.defense, self.precision)
        return (attack, self.target, self.eps, *victim, *images)

    def to_json_line(self) -> str:
        return json.dumps(downgrade_record(vars(self))) + "\n"


def read_records(path: Path) -> list[Record]:
    """Return the records in `path`, upgraded from earlier formats. A missing file has none."""
    if not path.exists():
        return []
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
        records = [Record(**upgrade_record(json.loads(line))) for line in lines if line.strip()]
    except (ValueError, TypeError, KeyError) as error:
        raise _create_format_error(path) from error
    if any(record.format_version not in range(1, FORMAT_VERSION + 1) for record in records):
        raise _create_format_error(path)
    return records


def add_records(path: Path, records: list[Record]) -> None:
    """Append `records` to the file, and remove the stored records that they supersede."""
    # The jobs of a sweep append to one file.
    with create_directory_lock(path.parent):
        merged = [*_drop_superseded(read_records(path), records), *records]
        write_text(path, "".join(record.to_json_line() for record in merged))


def _drop_superseded(stored: list[Record], records: list[Record]) -> Iterator[Record]:
    """Yield the stored records that are neither measured again nor about a replaced generator."""
    generator_digests = {r.generator: r.generator_digest for r in records if r.generator}
    subjects = {record.subject for record in records}
    measured = {(record.subject, record.crop) for record in records}
    for record in stored:
        digest = generator_digests.get(record.generator, record.generator_digest)
        if is_crop_implied(record.format_version):
            is_measured = record.subject in subjects
        else:
            is_measured = (record.subject, record.crop) in measured
        if digest == record.generator_digest and not is_measured:
            yield record


def _create_format_error(path: Path) -> UserError:
    return UserError(
        f"{path} does not hold results of format version {FORMAT_VERSION} or earlier, so it is "
        "left as it is. Choose another out=."
    )
