import pytest

from benchmarks.commands import require_validation_split


def test_require_validation_split_exits_without_val_directory(tmp_path):
    (tmp_path / "train").mkdir()
    for data in (tmp_path, tmp_path / "missing"):
        with pytest.raises(SystemExit, match="has no val/ directory"):
            require_validation_split(data)
    (tmp_path / "val").mkdir()
    require_validation_split(tmp_path)
