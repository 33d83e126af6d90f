"""Dropping the records of generator files that have since been replaced."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from ttp_lightning.core.errors import UserError
from ttp_lightning.reports.conditions import group_by
from ttp_lightning.storage.generator_loading import load_generator
from ttp_lightning.storage.records import Record


def drop_superseded(files: Sequence[Sequence[Record]]) -> list[Record]:
    """Return the records of all results `files`, without those of a replaced generator.

    If one path and target have several digests, the digest of the file now at that path is kept.
    If it matches none, each results file keeps its last generator of each method and surrogate.
    """
    stored = (record for records in files for record in records if record.generator)
    current_digests = {}
    # A many-target file has a group for each target.
    read_digest = cache(_read_digest)
    for (path, target), group in group_by(stored, lambda r: (r.generator, r.target)).items():
        digests = {record.generator_digest for record in group}
        if len(digests) > 1 and (digest := read_digest(Path(path))) in digests:
            current_digests[path, target] = digest
    retained = []
    for records in files:
        last_digests = {_get_row_key(record): record.generator_digest for record in records}
        for record in records:
            last_digest = last_digests[_get_row_key(record)]
            expected = current_digests.get((record.generator, record.target), last_digest)
            if not record.generator or record.generator_digest == expected:
                retained.append(record)
    return retained


def _get_row_key(record: Record) -> tuple[object, ...]:
    return record.generator, record.target, record.attack, *record.discriminators


def _read_digest(path: Path) -> str | None:
    with suppress(UserError, OSError):
        return load_generator(path).compute_digest() if path.is_file() else None
    return None
