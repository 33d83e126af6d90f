import pytest

from ttp_lightning.training.step_optimization import find_missing_build_tool


@pytest.mark.parametrize(
    ("compiler", "has_header", "expected"),
    [(None, True, "g++"), ("/usr/bin/g++", False, "python3-dev"), ("/usr/bin/g++", True, None)],
)
def test_find_missing_build_tool(monkeypatch, tmp_path, compiler, has_header, expected):
    monkeypatch.setattr("shutil.which", lambda _: compiler)
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    if has_header:
        (tmp_path / "Python.h").touch()
    message = find_missing_build_tool()
    assert (message and message.split()[-1]) == expected
