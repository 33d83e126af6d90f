"""Matching the `trust` option against model names and paths."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ttp_lightning.core.errors import UserError
from ttp_lightning.core.trust import is_trusted


@given(st.text("abefilnrstu01~/*. ", max_size=6).filter(lambda text: text != "true"))
def test_is_trusted_rejects_other_text(text):
    sources = ["resnet50_sin", Path("/models/weights.pth")]
    assert not is_trusted(text, sources)
    assert not is_trusted([text], sources)
    assert is_trusted([text, "resnet50_sin"], sources)


def test_is_trusted_resolves_relative_paths_and_links(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("link.pth").symlink_to("weights.pth")
    assert is_trusted("./link.pth", [tmp_path / "weights.pth"])
    assert not is_trusted("weights.pth", [tmp_path / "other/weights.pth"])


@pytest.mark.parametrize("trust", [1, 0.5, {"a": True}, [True]])
def test_is_trusted_rejects_invalid_types(trust):
    with pytest.raises(UserError, match="is invalid"):
        is_trusted(trust, ["resnet50_sin"])
