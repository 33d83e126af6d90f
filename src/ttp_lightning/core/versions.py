"""The versions of the packages that determine a model's outputs on an image."""

import tomllib
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

DISTRIBUTION_NAME = "ttp-lightning"


@cache
def get_versions() -> dict[str, str]:
    """Return the versions of this package, torch, timm and Pillow, by distribution name."""
    libraries = {name: version(name) for name in ("torch", "timm", "pillow")}
    return {DISTRIBUTION_NAME: _get_own_version(), **libraries}


def _get_own_version() -> str:
    try:
        return version(DISTRIBUTION_NAME)
    except PackageNotFoundError:  # A copy of the source on PYTHONPATH.
        pyproject_path = Path(__file__).resolve().parents[3] / "pyproject.toml"
        return tomllib.loads(pyproject_path.read_text(encoding="utf-8"))["project"]["version"]
