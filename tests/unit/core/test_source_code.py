"""Digests of a user's source code."""

import pytest

from tests.unit.source_files import write_files
from ttp_lightning.core.source_code import compute_source_digest, compute_target_digests


@pytest.mark.parametrize(
    ("edited_file", "is_imported"),
    [
        ("entry.py", True),
        ("layers/block.py", True),
        ("layers/deep/activation.py", True),
        ("layers/unused.py", False),
    ],
)
def test_source_digest_follows_local_imports(tmp_path, edited_file, is_imported):
    sources = {
        "entry.py": "import torch\nfrom layers.block import Block\nraise SystemExit",
        "layers/block.py": "from .deep import activation",
        "layers/deep/activation.py": "from .. import block",
        "layers/unused.py": "",
    }
    write_files(tmp_path, sources)
    before = compute_source_digest("entry:build", [tmp_path])
    write_files(tmp_path, {edited_file: sources[edited_file] + "\nscale = 2"})
    assert (compute_source_digest("entry:build", [tmp_path]) != before) == is_imported


def test_target_digests_cover_only_custom_code(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    config = {"_target_": "ttp_lightning.Attack", "goals": [{"_target_": "my_goal.Goal"}]}
    write_files(tmp_path, {"my_goal.py": "weight = 1"})
    before = compute_target_digests(config)
    write_files(tmp_path, {"my_goal.py": "weight = 2"})
    assert list(before) == ["my_goal.Goal"]
    assert compute_target_digests(config) != before
