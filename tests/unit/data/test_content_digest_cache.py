"""Invalidation of cached image digests."""

import os
import shutil

from tests.unit.source_files import write_files
from ttp_lightning.data import content_digests
from ttp_lightning.data.folders import read_folder


def test_content_digests_are_cached_until_a_file_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(content_digests, "MIN_CACHED_COUNT", 1)
    write_files(tmp_path, {"a.bmp": "first", "b.bmp": "other"})
    samples = read_folder(tmp_path, "data.val").samples
    before = content_digests.compute_content_digests(samples).tolist()
    with monkeypatch.context() as patch:
        patch.setattr(content_digests, "_hash_sample", None)
        assert content_digests.compute_content_digests(samples).tolist() == before
    # The same size and modification time, as after `cp -p`.
    status = (tmp_path / "a.bmp").stat()
    while (tmp_path / "a.bmp").stat().st_ctime_ns == status.st_ctime_ns:
        shutil.copyfile(tmp_path / "b.bmp", tmp_path / "a.bmp")
        os.utime(tmp_path / "a.bmp", ns=(status.st_atime_ns, status.st_mtime_ns))
    assert content_digests.compute_content_digests(samples).tolist() == [before[1]] * 2
