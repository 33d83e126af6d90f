"""The commands on the authors' netG_*.pth files."""

from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.authors_layout import compute_reference_output, create_authors_weights
from tests.factories import SMALL_OVERRIDES, has_same_weights, load_image_batch, read_json_rows
from ttp_lightning.storage.generator_loading import load_generator


@pytest.fixture(scope="module")
def weights():
    return create_authors_weights()


def test_commands_read_authors_file(run_command, run_failing_command, imagenet, weights):
    torch.save(weights, "netG_res18_IN_19_555.pth")
    evaluate_options = ("victims=resnet18", f"data.root={imagenet}", "data.limit=1")
    run_command("evaluate", "generators=.", *evaluate_options, "out=scores")
    (record,) = read_json_rows("scores/results.jsonl")
    assert (record["target"], record["eps"], record["white_box"]) == (555, 16, True)

    Path("netG_res18_IN_19_555.pth").rename("renamed.pth")
    assert "Add one target=" in run_failing_command(
        "evaluate", "generators=renamed.pth", *evaluate_options
    )
    run_command(
        "generate", "generator=renamed.pth", f"images={imagenet}/val/n04485082", "crop=32", "out=g"
    )
    assert Path("g/adversarial/0.png").exists()

    zero_lr_options = ("method=ttp", "method.optimizer.lr=0", "trainer.max_steps=1")
    run_command(
        "train", "target=555", *SMALL_OVERRIDES, *zero_lr_options, "init=renamed.pth", "out=warm"
    )
    stem = load_file("warm/generator.safetensors")["stem.0.weight"]
    assert torch.equal(stem, weights["block1.1.weight"])


def test_export_writes_authors_layout(run_command, run_failing_command, weights):
    options = (
        "target=555",
        *SMALL_OVERRIDES,
        "method=ttp_released",
        "trainer.max_steps=1",
        "data.size=32",
    )
    run_command("train", *options, "out=first")
    run_command("export", "generator=first", "out=exported")
    path = Path("exported/netG_res18_IN_0_555.pth")
    exported = torch.load(path, weights_only=True)
    assert {k: v.shape for k, v in exported.items()} == {k: v.shape for k, v in weights.items()}
    perturber = load_generator(Path("first/generator.safetensors")).perturber
    images = load_image_batch("chelsea.png", size=32)
    torch.testing.assert_close(
        compute_reference_output(exported, images), perturber.generator(images)
    )

    torch.save(weights, path)
    assert "another generator" in run_failing_command("export", "generator=first", "out=exported")
    assert has_same_weights(torch.load(path, weights_only=True), weights)


def test_export_rejects_pattern_generator(run_failing_command, saturated_generator):
    assert "method=ttp" in run_failing_command("export", f"generator={saturated_generator}")


class MarkerWriter:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


def test_generate_runs_code_in_file_only_with_trust(run_failing_command, imagenet):
    torch.save({"block1.1.weight": MarkerWriter()}, "netG_res50_IN_19_555.pth")
    options = ("generator=netG_res50_IN_19_555.pth", f"images={imagenet}")
    assert "trust=true" in run_failing_command("generate", *options)
    assert not Path("marker").exists()
    assert "not a generator" in run_failing_command("generate", *options, "trust=true")
    assert Path("marker").exists()
