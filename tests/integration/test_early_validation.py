"""Help and invalid options must not wait for torch to be imported."""

import subprocess
import sys

import pytest


def run_without_torch(command_line, directory):
    argv = [sys.executable, "-X", "importtime", "-m", *f"ttp_lightning.{command_line}".split()]
    process = subprocess.run(argv, cwd=directory, capture_output=True, text=True)
    assert " hydra\n" in process.stderr and " torch\n" not in process.stderr
    return process


@pytest.mark.parametrize(
    ("command_line", "remedy"),
    [
        ("train target=fire_truk", "target=555"),
        ("train target=gose discriminator=[resnet_ens,convnext_tiny.fb_in1k]", "target=99"),
        ("train target=555 trainer.max_stepz=1", "trainer.max_steps?"),
        ("train targt=555", "targt"),
        ("train target=555 eps=0.06", "Use eps=15"),
        ("train target=555 discriminator=resnet5", "Did you mean resnet50"),
        ("train -m target=goose,canon", "target=471"),
        ("evaluate attack=mim target=gose", "target=99"),
        ("evaluate generators=outputs target=gose", "target=99"),
        ("evaluate generators=outputs victims=densnet121", "Did you mean densenet121"),
        ("generate -m generator=run images=images eps=4,256", "1 of 2 jobs cannot run"),
        ("reproduce experiment=table1 target=gose", "target=99"),
    ],
)
def test_command_rejects_invalid_option_without_torch(command_line, remedy, tmp_path):
    process = run_without_torch(command_line, tmp_path)
    assert process.returncode and remedy in process.stderr


def test_command_prints_help_without_torch(tmp_path):
    process = run_without_torch("train --help", tmp_path)
    assert process.returncode == 0 and "data.source_limit" in process.stdout
