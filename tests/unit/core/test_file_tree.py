"""Listing a directory tree."""

import os
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tests.datasets import create_files
from ttp_lightning.core.file_tree import list_files


@given(st.lists(st.tuples(st.sampled_from([".", "x", "x/y", "z"]), st.integers(0, 6)), max_size=5))
def test_list_files_is_unchanged_by_internal_links(links):
    names = ["a.jpg", "x/a.jpg", "x/y/b.jpg", "z/c.jpg"]
    with tempfile.TemporaryDirectory() as directory:
        create_files(root := Path(directory), names)
        for index, (parent, target_index) in enumerate(links):
            target = root / [*names, ".", "x", "z"][target_index]
            (root / parent / f"{index}{target.suffix}").symlink_to(target)
        assert list_files(root, (".jpg",)) == names


def test_list_files_makes_no_stat_call_for_regular_files(tmp_path, monkeypatch):
    create_files(tmp_path, [f"{index}.jpg" for index in range(50)])
    paths, stat = [], os.stat
    monkeypatch.setattr(
        os, "stat", lambda path, **kwargs: paths.append(path) or stat(path, **kwargs)
    )
    assert len(list_files(tmp_path, (".jpg",))) == 50
    assert not [path for path in paths if str(path).endswith(".jpg")]
