from importlib.metadata import PackageNotFoundError
from pathlib import Path

from ttp_lightning.core import versions


def test_get_versions_reads_pyproject_if_the_package_is_not_installed(monkeypatch):
    def get_library_version(name):
        if name == "ttp-lightning":
            raise PackageNotFoundError(name)
        return "1"

    monkeypatch.setattr(versions, "version", get_library_version)
    own_version = versions.get_versions.__wrapped__()["ttp-lightning"]
    assert (
        f'\nversion = "{own_version}"' in (Path(__file__).parents[3] / "pyproject.toml").read_text()
    )
