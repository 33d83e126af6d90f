"""ttp.train performs the same run as the train command."""

import os
import signal
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Callback
from safetensors.torch import load_file

import ttp_lightning as ttp
from tests.factories import NARROW_OVERRIDES, SMALL_OVERRIDES, has_same_weights, load_image_batch

OVERRIDES = (*SMALL_OVERRIDES, *NARROW_OVERRIDES, "method.int8=false")


class InterruptOnce(Callback):
    """Sends SIGINT in the first step if the file `interrupt` exists, and removes the file."""

    def on_train_batch_start(self, trainer, pl_module, batch, batch_idx):
        if Path("interrupt").exists():
            Path("interrupt").unlink()
            os.kill(os.getpid(), signal.SIGINT)


def list_files(directory):
    return sorted(path.relative_to(directory) for path in Path(directory).rglob("*"))


def test_interrupted_and_resumed_run_equals_that_of_the_command(run_command, monkeypatch, capsys):
    callback = f"+callbacks.interrupt._target_={__name__}.InterruptOnce"
    arguments = ("target=goose", *OVERRIDES, "trainer.max_steps=3", callback)
    run_command("train", *arguments)
    command_outputs = Path("outputs").absolute()
    Path("api").mkdir()
    monkeypatch.chdir("api")

    options = {
        "target": 99,
        "max_steps": 3,
        "callbacks": {"interrupt": {"_target_": InterruptOnce}},
    }
    Path("interrupt").touch()
    handler, rng_state = signal.getsignal(signal.SIGINT), torch.get_rng_state()
    with pytest.raises(KeyboardInterrupt):
        ttp.train(*OVERRIDES, **options)
    assert "Stopped at step 1" in capsys.readouterr().err
    with torch.no_grad():
        generator = ttp.train(*OVERRIDES, **options)
    assert signal.getsignal(signal.SIGINT) is handler
    assert torch.equal(torch.get_rng_state(), rng_state)

    assert list_files("outputs") == list_files(command_outputs)
    (expected_path,) = command_outputs.rglob("generator.safetensors")
    assert has_same_weights(load_file(generator.path), load_file(expected_path))
    images = load_image_batch("coffee.png", size=64)
    assert torch.equal(generator(images), ttp.load_generator(expected_path)(images))
    assert "finished already" in run_command("train", *arguments).stdout


def test_several_targets_give_a_list_or_one_many_target_generator(tmp_path):
    options = {"target": ["goose", "cannon"], "max_steps": 1}
    generators = ttp.train(*OVERRIDES, out=tmp_path / "separate", **options)
    assert [generator.targets for generator in generators] == [(99,), (471,)]
    generator = ttp.train(*OVERRIDES, method="ttp_multi", out=tmp_path / "shared", **options)
    assert generator.targets == (99, 471)


def test_several_devices_train_in_a_subprocess(tmp_path):
    options = {"target": "goose", "max_steps": 1, "devices": 2, "accelerator": "cpu"}
    generator = ttp.train(*OVERRIDES, out=tmp_path / "my run, 1", **options)
    assert generator.path == tmp_path / "my run, 1/generator.safetensors"
    assert "devices: 2" in (generator.path.parent / "config.yaml").read_text()
    assert not torch.distributed.is_initialized()
