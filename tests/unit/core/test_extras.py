"""The check for optional dependencies."""

import sys

import pytest

from ttp_lightning.core.errors import Unavailable
from ttp_lightning.core.extras import require_extra


def test_require_extra_names_feature_and_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    message = r"Reading shards requires pyarrow.*pip install '\.\[parquet\]'"
    with pytest.raises(Unavailable, match=message):
        require_extra("parquet", "pyarrow", "Reading shards")


def test_require_extra_accepts_installed_module_without_importing(tmp_path, monkeypatch):
    (tmp_path / "optional_module.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    require_extra("optional", "optional_module", "This test")
    assert "optional_module" not in sys.modules
