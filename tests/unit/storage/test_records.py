"""Updates of results.jsonl."""

from dataclasses import replace
from pathlib import Path

import pytest

from ttp_lightning.storage.records import add_records, read_records

STORED_DIRECTORY = Path(__file__).parents[2] / "stored"


@pytest.fixture
def record():
    return read_records(STORED_DIRECTORY / "v3/results.jsonl")[0]


def test_add_records_supersedes_an_earlier_format_regardless_of_crop(tmp_path, record):
    path = tmp_path / "results.jsonl"
    add_records(path, [replace(record, format_version=2)])
    add_records(path, [record])
    add_records(path, [replace(record, crop="resize")])
    assert [(r.format_version, r.crop) for r in read_records(path)] == [(3, "auto"), (3, "resize")]


@pytest.mark.parametrize("version", [3, 4])
def test_stored_records_are_written_back_unchanged(version):
    path = STORED_DIRECTORY / f"v{version}/results.jsonl"
    assert "".join(record.to_json_line() for record in read_records(path)) == path.read_text()


def test_version_4_records_have_per_image_targets_and_new_hits(record):
    records = read_records(STORED_DIRECTORY / "v4/results.jsonl")
    fields = [(each.target, each.protocol, each.new_hits) for each in records]
    assert fields == [(None, "per_image", 0), (None, "per_image", 3)]
    assert record.new_hits is None
