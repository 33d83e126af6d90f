"""The package as pip installs it, run from another directory."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.factories import SMALL_OVERRIDES, read_json_rows
from ttp_lightning.config.schema import COMMAND_SCHEMAS

ROOT = Path(__file__).parents[2]
PIP = (sys.executable, "-m", "pip", "--quiet")


def run_process(*argv, **options):
    process = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    # Triton prints this at exit if the garbage collector is frozen.
    assert "leaked" not in process.stderr
    return process.stdout


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """The target directory of an installation from a git URL, which also builds the wheel."""
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name in ("src", "conf", "experiments"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = ("git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.org")
    for arguments in (["init"], ["add", "."], ["commit", "--message=test", "--no-gpg-sign"]):
        run_process(*git, *arguments)
    run_process(*PIP, "install", "--no-deps", "--target", site, f"git+{source.as_uri()}")
    shutil.rmtree(source)
    return site


def test_commands_run_from_installed_package(site, tmp_path, imagenet):
    def run_installed(name, *options):
        argv = (sys.executable, "-m", f"ttp_lightning.{name}", *options)
        return run_process(*argv, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})

    for name in COMMAND_SCHEMAS:
        assert f"{site}/ttp_lightning/_bundled/conf" in run_installed(name, "--info", "searchpath")
    assert "ttp_small" in run_installed("train", "--help")
    assert (site / "hydra_plugins/ttp_lightning_launcher").is_dir()
    assert (site / "ttp_lightning/auditing/page.html").is_file()
    overrides = ("victims=resnet18", "data.limit=1", "trainer.max_steps=1")
    run_installed(
        "train", "target=555", "preset=ttp_small", *SMALL_OVERRIDES, *overrides, "out=run"
    )
    assert read_json_rows(tmp_path / "run/results.jsonl")[0]["attack"] == "ttp_small"
    assert "ttp_small" in run_installed("report", "results=run")
    assert "Figure 3" in run_installed("reproduce", "experiment=figure3", "dry_run=true")
